//! All that is known of one subscription, as a store keeps it.
//!
//! Of the subscriber it has only the id. A record exists only because its URL was verified.

use std::time::{Duration, SystemTime};

use mcp_core::{Error, protocol::DeliveryStatus};
use serde::{Deserialize, Serialize};

use super::{
    key::Key,
    poster::{Destination, Failure},
};

/// For how long deliveries are also signed with a secret that has been replaced.
const ROTATION: Duration = Duration::from_secs(300);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) id: String,
    pub(super) key: Key,
    pub(super) terms: Terms,
    pub(super) progress: Progress,
    /// The replica that delivers it, if one does.
    pub(super) owner: Option<u64>,
}

/// What the latest `events/subscribe` has settled.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Terms {
    secret: String,
    old_secret: Option<OldSecret>,
    pub(super) expires: Time,
}

#[derive(Clone, Serialize, Deserialize)]
struct OldSecret {
    secret: String,
    until: Time,
}

/// How far delivery has come.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Progress {
    pub(super) watermark: Option<String>,
    /// How often the first event after the watermark has failed. Its retries thus end even if it keeps changing hands.
    pub(super) failures: usize,
    /// Whether the receiver has refused a gap, which the next refresh must then tell of.
    pub(super) has_untold_gap: bool,
    /// The watermark before the latest gap that was refused. Events are posted with it until that gap is told.
    pub(super) cursor_before_gap: Option<String>,
    last_delivery: Option<Time>,
    last_error: Option<String>,
    failing_since: Option<Time>,
}

/// Milliseconds since 1970.
#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
pub(super) struct Time(u64);

impl Time {
    pub(super) fn now() -> Self {
        Self::after(Duration::ZERO)
    }

    pub(super) fn after(wait: Duration) -> Self {
        Self((SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + wait).as_millis() as u64)
    }

    /// How long it is until then.
    pub(super) fn left(self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(Self::now().0))
    }

    pub(super) fn iso_8601(self) -> String {
        let time = SystemTime::UNIX_EPOCH + Duration::from_millis(self.0);
        humantime::format_rfc3339_millis(time).to_string()
    }
}

impl Record {
    /// This record as the refresh of an `earlier` one, whose progress it keeps.
    pub(super) fn continuing(self, earlier: &Self) -> Self {
        let terms = self.terms.replacing(&earlier.terms);
        Self { terms, progress: earlier.progress.clone(), ..self }
    }

    pub(super) fn destination(&self) -> Result<Destination, Error> {
        let mut secrets = vec![self.terms.secret.parse()?];
        if let Some(old) = &self.terms.old_secret
            && old.until > Time::now()
        {
            secrets.push(old.secret.parse()?);
        }
        Ok(Destination { subscription_id: self.id.clone(), url: self.key.url.clone(), secrets })
    }
}

impl Terms {
    pub(super) fn new(secret: String, grant: Duration) -> Self {
        Self { secret, old_secret: None, expires: Time::after(grant) }
    }

    /// These terms, in place of `earlier` ones.
    pub(super) fn replacing(mut self, earlier: &Self) -> Self {
        self.old_secret = if self.secret == earlier.secret {
            earlier.old_secret.clone()
        } else {
            Some(OldSecret { secret: earlier.secret.clone(), until: Time::after(ROTATION) })
        };
        self
    }
}

impl Progress {
    pub(super) fn has_attempts(&self) -> bool {
        self.last_delivery.is_some() || self.last_error.is_some()
    }

    /// The cursor that no event's post may pass, if there is one.
    pub(super) fn held_cursor(&self) -> Option<String> {
        self.cursor_before_gap.clone().filter(|_| self.has_untold_gap)
    }

    /// Notes the outcome of an attempt to post a gap, which lies after `watermark`.
    pub(super) fn note_gap(&mut self, failure: Option<Failure>, watermark: Option<String>) {
        match failure {
            None => {
                self.has_untold_gap = false;
                self.cursor_before_gap = None;
            }
            Some(failure) if failure.is_final() && !self.has_untold_gap => {
                self.has_untold_gap = true;
                self.cursor_before_gap = watermark;
            }
            Some(_) => {}
        }
    }

    /// Notes the outcome of an attempt.
    pub(super) fn note(&mut self, failure: Option<Failure>) {
        self.last_error = failure.map(|failure| failure.category().to_owned());
        if failure.is_some() {
            self.failing_since.get_or_insert_with(Time::now);
        } else {
            self.last_delivery = Some(Time::now());
            self.failing_since = None;
        }
    }

    pub(super) fn status(&self, is_active: bool) -> DeliveryStatus {
        let mut status = DeliveryStatus::new(is_active);
        status.last_delivery_at = self.last_delivery.map(Time::iso_8601);
        status.last_error = self.last_error.clone();
        status.failed_since = self.failing_since.map(Time::iso_8601);
        status
    }
}
