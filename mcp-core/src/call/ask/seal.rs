//! Request state, which travels through the client and so must be neither readable nor forgeable.
//!
//! Format 1 is URL-safe Base64, unpadded, of: the byte 1, a 24-byte nonce, and the
//! XChaCha20-Poly1305 encryption of the JSON `[expiry in Unix milliseconds, state]`. The associated
//! data is the JSON `[1, caller, method, name, arguments]`, with the arguments' keys sorted.
//! The state is a [`Ticket`], or all that a stateless tool knows.

use std::{
    fmt,
    str::FromStr,
    sync::OnceLock,
    time::{Duration, SystemTime},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use orion::hazardous::aead::xchacha20poly1305::XChaCha20Poly1305;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    call::Context,
    caller::Caller,
    wire::{Error, ErrorKind, Member, RawJson, allowance, json},
};

const FORMAT: u8 = 1;
const TAG_SIZE: usize = 16;

/// A key that seals request state. It parses from 64 hex digits, as `openssl rand -hex 32` prints.
#[doc(alias = "MCP_STATE_KEY")]
#[derive(Clone)]
pub struct StateKey([u8; 32]);

impl StateKey {
    fn seal(&self, nonce: [u8; 24], plain: &[u8], binding: &[u8]) -> Result<Vec<u8>, Error> {
        let mut sealed = vec![0; plain.len() + TAG_SIZE];
        XChaCha20Poly1305::seal(&self.0.into(), &nonce.into(), plain, Some(binding), &mut sealed)
            .map_err(Error::other)?;
        Ok(sealed)
    }

    fn open(&self, nonce: [u8; 24], sealed: &[u8], binding: &[u8]) -> Option<Vec<u8>> {
        let mut plain = vec![0; sealed.len().checked_sub(TAG_SIZE)?];
        XChaCha20Poly1305::open(&self.0.into(), &nonce.into(), sealed, Some(binding), &mut plain)
            .ok()?;
        Some(plain)
    }
}

impl From<[u8; 32]> for StateKey {
    fn from(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }
}

impl FromStr for StateKey {
    type Err = Error;

    fn from_str(digits: &str) -> Result<Self, Error> {
        let bytes = hex::FromHex::from_hex(digits.trim());
        bytes.map(Self).map_err(|_| Error::new(ErrorKind::Config, "a state key is 64 hex digits"))
    }
}

impl fmt::Debug for StateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StateKey").finish_non_exhaustive()
    }
}

pub(super) fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| Error::other(format!("No randomness: {error}")))?;
    Ok(bytes)
}

/// What the state is good for. Every spelling of the same arguments gives the same bytes.
fn binding(cx: &Context) -> Result<Vec<u8>, Error> {
    let request = cx.received();
    let mut arguments: Value =
        allowance::from_str(request.member(Member::Arguments).unwrap_or("{}"))
            .map_err(|error| Error::invalid_params(format!("Invalid arguments: {error}")))?;
    json::respell_whole_numbers(&mut arguments);
    arguments.sort_all_objects();
    let caller = cx.caller().map(Caller::id);
    Ok(serde_json::to_vec(&(FORMAT, caller, request.method(), request.name(), arguments))?)
}

fn unix_millis(from_now: Duration) -> u64 {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    now.saturating_add(from_now).as_millis().try_into().unwrap_or(u64::MAX)
}

/// Leads to a call that is waiting for answers.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Ticket {
    /// The endpoint that has the call, by a number that is random for each start.
    pub(crate) replica: u64,
    /// Which of the waits there it is for.
    pub(crate) number: u64,
}

/// Seals and opens the request state of one endpoint.
pub(crate) struct Sealer {
    configured: Vec<StateKey>,
    /// Used if no key is configured.
    random: OnceLock<StateKey>,
    lifetime: Duration,
}

impl Sealer {
    pub(crate) fn new(keys: Vec<StateKey>, lifetime: Duration) -> Self {
        Self { configured: keys, random: OnceLock::new(), lifetime }
    }

    /// There is always one.
    fn keys(&self) -> Result<&[StateKey], Error> {
        if !self.configured.is_empty() {
            return Ok(&self.configured);
        }
        let fresh = StateKey(random()?);
        Ok(std::slice::from_ref(self.random.get_or_init(|| fresh)))
    }

    pub(crate) fn seal(&self, cx: &Context, state: &impl Serialize) -> Result<String, Error> {
        let (plain, nonce) = (serde_json::to_vec(&(unix_millis(self.lifetime), state))?, random()?);
        let sealed = self.keys()?[0].seal(nonce, &plain, &binding(cx)?)?;
        Ok(BASE64_URL_SAFE_NO_PAD.encode([&[FORMAT][..], &nonce, &sealed].concat()))
    }

    fn decrypt(&self, cx: &Context, text: &str) -> Option<Vec<u8>> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).ok()?;
        let (nonce, sealed) = bytes.strip_prefix(&[FORMAT])?.split_first_chunk()?;
        let binding = binding(cx).ok()?;
        self.keys().ok()?.iter().find_map(|key| key.open(*nonce, sealed, &binding))
    }

    /// The state in `text`, unless that is not one that we have sealed for this caller and request. It fails
    /// for one of ours that has expired.
    pub(super) fn open(&self, cx: &Context, text: &str) -> Result<Option<RawJson>, Error> {
        let Some(plain) = self.decrypt(cx, text) else { return Ok(None) };
        let (expiry, state): (u64, RawJson) = serde_json::from_slice(&plain)?;
        if unix_millis(Duration::ZERO) >= expiry {
            return Err(Error::invalid_params(
                "Invalid requestState: it has expired (answer_timeout); start the request again without it",
            ));
        }
        Ok(Some(state))
    }

    /// [`Sealer::open`], for a state that is a ticket.
    pub(crate) fn open_ticket(&self, cx: &Context, text: &str) -> Result<Option<Ticket>, Error> {
        Ok(self.open(cx, text)?.and_then(|state| state.parse().ok()))
    }
}
