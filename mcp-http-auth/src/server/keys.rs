//! The issuer's signing keys.

use std::{
    sync::{
        Arc, PoisonError, RwLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use mcp_core::{Error, RawJson};
use serde::Deserialize;
use tokio::{sync::Mutex, time::Instant};

use super::{
    signature::{Header, PublicKey},
    token::{Verdict, Vouched},
};
use crate::{fetch::Fetcher, issuer::Issuer};

/// After this long the keys are fetched again, so that a withdrawn one stops working.
const MAX_AGE: Duration = Duration::from_secs(300);
/// Keys that are this old are not used until a fetch has been tried, as after a time with no request.
const STALE_AGE: Duration = Duration::from_secs(600);
/// While the issuer is away, the last keys stay in use up to this age.
const LAST_AGE: Duration = Duration::from_secs(24 * 3600);
const MAX_KEYS: usize = 64;

pub(super) struct Keys {
    issuer: String,
    fetcher: Fetcher,
    interval: Duration,
    known: RwLock<Option<Arc<Known>>>,
    /// Whether the latest fetch has failed.
    has_failed: AtomicBool,
    /// Held while fetching. It has the end of the last attempt, and why that failed.
    attempt: Arc<Mutex<Option<(Instant, String)>>>,
}

struct Known {
    fetched: Instant,
    keys: Vec<PublicKey>,
}

impl Known {
    fn verify(&self, token: &str, header: &Header) -> Option<Vouched> {
        let mut keys = self.keys.iter().filter(|key| header.kid.is_none() || key.id == header.kid);
        keys.find_map(|key| Some(Vouched::Signed(key.verify(token, header)?, key.issuer.clone())))
    }
}

impl Keys {
    pub(super) fn new(issuer: &str, fetcher: Fetcher, interval: Duration) -> Arc<Self> {
        let (known, has_failed, attempt) = Default::default();
        Arc::new(Self { issuer: issuer.to_owned(), fetcher, interval, known, has_failed, attempt })
    }

    fn known(&self) -> Option<Arc<Known>> {
        let known = self.known.read().unwrap_or_else(PoisonError::into_inner).clone();
        known.filter(|known| known.fetched.elapsed() < LAST_AGE)
    }

    /// Whether keys must be fetched before they are used. If that has failed, requests do not each wait for it again.
    fn are_stale(&self, known: &Known) -> bool {
        known.fetched.elapsed() > STALE_AGE && !self.has_failed.load(Relaxed)
    }

    /// An error means that there are no keys at all.
    pub(super) async fn verify(
        self: &Arc<Self>,
        token: &str,
        header: &Header,
    ) -> Result<Verdict<Vouched>, Error> {
        if !header.is_accepted() {
            return Ok(Err("its algorithm or header is not accepted"));
        }
        if let Some(known) = self.known().filter(|known| !self.are_stale(known))
            && let Some(claims) = known.verify(token, header)
        {
            if known.fetched.elapsed() > MAX_AGE
                && let Ok(attempt) = self.attempt.clone().try_lock_owned()
            {
                tokio::spawn(self.clone().refetch(attempt));
            }
            return Ok(Ok(claims));
        }
        // On a task, or callers who hang up could start any number of attempts.
        let refetch = tokio::spawn(self.clone().refetch(self.attempt.clone().lock_owned().await));
        let failure = refetch.await.map_err(Error::other)?;
        let known = self.known().ok_or_else(|| Error::other(format!("no keys: {failure}")))?;
        Ok(known.verify(token, header).ok_or("no key of the issuer has signed it"))
    }

    async fn refetch(
        self: Arc<Self>,
        mut attempt: tokio::sync::OwnedMutexGuard<Option<(Instant, String)>>,
    ) -> String {
        if let Some((_, failure)) =
            attempt.as_ref().filter(|(ended, _)| ended.elapsed() < self.interval)
        {
            return failure.clone();
        }
        let failure = match self.fetch().await {
            Ok(keys) => {
                let known = Some(Arc::new(Known { fetched: Instant::now(), keys }));
                *self.known.write().unwrap_or_else(PoisonError::into_inner) = known;
                String::new()
            }
            Err(error) => {
                tracing::warn!("the issuer's keys could not be fetched: {error}");
                error.to_string()
            }
        };
        self.has_failed.store(!failure.is_empty(), Relaxed);
        attempt.insert((Instant::now(), failure)).1.clone()
    }

    async fn fetch(&self) -> Result<Vec<PublicKey>, Error> {
        #[derive(Deserialize)]
        struct Set {
            keys: Vec<RawJson>,
        }
        let issuer = Issuer::require(&self.issuer, &self.fetcher).await?;
        let url = issuer.endpoint(&issuer.jwks_uri, "jwks_uri", &self.fetcher)?;
        let set: Option<Set> = self.fetcher.document(url.as_str()).await?;
        let set = set.ok_or_else(|| Error::other(format!("{url} is no set of keys")))?;
        Ok(set.keys.iter().filter_map(PublicKey::parse).take(MAX_KEYS).collect())
    }
}
