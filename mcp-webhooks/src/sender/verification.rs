//! Finding out whether a URL wants a caller's deliveries, before it gets any.
//!
//! Otherwise a caller could have the server flood someone else's URL. The challenges could be such a flood too, so
//! those that nobody has sent back are limited for each caller and for each host.

use std::{collections::HashMap, time::Duration};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use mcp_core::{Error, ErrorCode, random};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;

use super::{
    key::digest,
    limits::{Slot, Slots},
    poster::{Destination, Failure, Message, Poster},
    turns::Turns,
};
use crate::delivery::{Control, ControlKind, Echo};

/// For how long a URL counts as verified for a caller's new subscriptions.
const REMEMBERED_FOR: Duration = Duration::from_secs(3600);
/// The time within which challenges are counted.
const PERIOD: Duration = Duration::from_secs(60);
const MAX_FOR_A_CALLER: u32 = 32;
/// This is more than for a caller, so that one caller cannot shut others out of a host that they share.
const MAX_FOR_A_HOST: u32 = 128;
/// The most entries of each table.
const MAX_ENTRIES: usize = 10_000;

#[derive(Default)]
pub(super) struct Verifier {
    /// Until when each pair of a caller and a URL is verified, by its digest.
    verified: Mutex<HashMap<String, Instant>>,
    callers: Challenges,
    hosts: Challenges,
    /// Subscriptions that come together share one challenge.
    turns: Turns,
}

impl Verifier {
    pub(super) async fn verify(
        &self,
        poster: &Poster,
        slots: &Slots,
        caller_id: &str,
        to: &Destination,
    ) -> Result<(), Error> {
        let pair = digest(&[caller_id, to.url.as_str()]);
        let _turn = self.turns.wait_for(&pair).await;
        if self.verified.lock().get(&pair).is_some_and(|until| *until > Instant::now()) {
            return Ok(());
        }
        let host = to.url.host_str().unwrap_or_default().trim_end_matches('.');
        self.callers.add(caller_id, MAX_FOR_A_CALLER)?;
        self.hosts.add(host, MAX_FOR_A_HOST)?;
        challenge(poster, to, slots.wait_for(caller_id).await).await?;
        self.callers.subtract(caller_id);
        self.hosts.subtract(host);
        self.remember(pair.clone());
        Ok(())
    }

    fn remember(&self, pair: String) {
        let mut verified = self.verified.lock();
        // Forgetting costs only one more challenge for each URL that is subscribed to again.
        if verified.len() >= MAX_ENTRIES {
            verified.clear();
        }
        verified.insert(pair, Instant::now() + REMEMBERED_FOR);
    }
}

/// Posts a random text, which the URL must send back.
async fn challenge(poster: &Poster, to: &Destination, slot: Slot) -> Result<(), Error> {
    let nonce = random::hex::<16>()?;
    let body =
        Control { challenge: Some(nonce.clone()), ..Control::new(ControlKind::Verification) };
    let message = Message::new(Message::random_id("verification")?, &body)?;
    let answer = match poster.post(to, message, slot).await {
        Ok(answer) => answer,
        Err(Failure::Status(_)) => return Err(Failure::Challenge.refusal()),
        Err(failure) => return Err(failure.refusal()),
    };
    let json = answer.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&answer);
    let is_echoed = serde_json::from_slice(json).is_ok_and(|echo: Echo| {
        verify_slices_are_equal(echo.challenge.as_bytes(), nonce.as_bytes()).is_ok()
    });
    if is_echoed { Ok(()) } else { Err(Failure::Challenge.refusal()) }
}

/// For each name, the challenges of its current period that have not been sent back.
#[derive(Default)]
struct Challenges(Mutex<HashMap<String, Count>>);

struct Count {
    challenges: u32,
    period_ends: Instant,
}

impl Challenges {
    fn add(&self, name: &str, most: u32) -> Result<(), Error> {
        let now = Instant::now();
        let mut counts = self.0.lock();
        if counts.len() >= MAX_ENTRIES {
            counts.retain(|_, count| count.period_ends > now);
        }
        if counts.len() >= MAX_ENTRIES && !counts.contains_key(name) {
            return Err(too_many(PERIOD));
        }
        let count =
            counts.entry(name.to_owned()).or_insert(Count { challenges: 0, period_ends: now });
        if count.period_ends <= now {
            *count = Count { challenges: 0, period_ends: now + PERIOD };
        }
        if count.challenges >= most {
            return Err(too_many(count.period_ends - now));
        }
        count.challenges += 1;
        Ok(())
    }

    fn subtract(&self, name: &str) {
        let mut counts = self.0.lock();
        match counts.get_mut(name) {
            Some(count) if count.challenges > 1 => count.challenges -= 1,
            _ => drop(counts.remove(name)),
        }
    }
}

fn too_many(wait: Duration) -> Error {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Limit {
        limit: &'static str,
        retry_after_ms: u64,
    }

    let message = "Too many webhook URLs have not answered their verification; try again later";
    Error::protocol(ErrorCode::RESOURCE_EXHAUSTED, message)
        .with_data(&Limit { limit: "verification", retry_after_ms: wait.as_millis() as u64 })
}
