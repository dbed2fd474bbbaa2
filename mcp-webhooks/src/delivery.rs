//! What is posted to a webhook: its headers, its signature, and the bodies that are no events.
//!
//! The signature is that of Standard Webhooks: an HMAC-SHA256 of the message's id, the time and the body as it is sent.

use std::{fmt, ops::RangeInclusive, str::FromStr};

use aws_lc_rs::{constant_time::verify_slices_are_equal, hmac};
use base64::{
    Engine, alphabet,
    engine::{GeneralPurpose, general_purpose::PAD_INDIFFERENT},
};
use http::HeaderName;
use mcp_core::{Error, protocol::EventError, random};
use serde::{Deserialize, Serialize};

/// The header with the id of the message, which stays the same when it is sent again.
pub static MESSAGE_ID: HeaderName = HeaderName::from_static("webhook-id");
/// The header with the time of this attempt, in seconds since 1970.
pub static TIMESTAMP: HeaderName = HeaderName::from_static("webhook-timestamp");
/// The header with the signatures, which spaces keep apart.
pub static SIGNATURE: HeaderName = HeaderName::from_static("webhook-signature");
/// The header with the id of the subscription.
pub static SUBSCRIPTION_ID: HeaderName = HeaderName::from_static("x-mcp-subscription-id");

const BASE64: GeneralPurpose = GeneralPurpose::new(&alphabet::STANDARD, PAD_INDIFFERENT);
const SECRET_PREFIX: &str = "whsec_";
const SECRET_BYTES: RangeInclusive<usize> = 24..=64;
const SIGNATURE_PREFIX: &str = "v1,";

/// A body that is no event. Only these have a `type`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Control {
    /// What it says.
    #[serde(rename = "type")]
    pub kind: ControlKind,
    /// What a verification wants to have sent back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub challenge: Option<String>,
    /// Where delivery goes on after a gap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
    /// Why the subscription was terminated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<EventError>,
}

impl Control {
    /// A body that says only its `kind`.
    pub fn new(kind: ControlKind) -> Self {
        Self { kind, challenge: None, cursor: None, error: None }
    }
}

/// What a [`Control`] says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ControlKind {
    /// The server asks whether the URL wants deliveries.
    Verification,
    /// Events may have been missed.
    Gap,
    /// The subscription has ended.
    Terminated,
    /// Something that a later revision says.
    #[serde(other)]
    Unknown,
}

/// The answer to a verification.
#[derive(Debug, Serialize, Deserialize)]
pub struct Echo {
    /// The challenge that was sent.
    pub challenge: String,
}

/// What one subscription's deliveries are signed with. It has no `Display`, so that none is logged.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(Vec<u8>);

impl Secret {
    /// A new secret of 32 random bytes.
    pub fn random() -> Result<Self, Error> {
        Ok(Self(random::bytes::<32>()?.into()))
    }

    /// The secret as `events/subscribe` carries it.
    pub fn reveal(&self) -> String {
        format!("{SECRET_PREFIX}{}", BASE64.encode(&self.0))
    }

    /// One entry of the header [`SIGNATURE`].
    pub fn sign(&self, message_id: &str, timestamp: &str, body: &[u8]) -> String {
        let mut signature = self.begin_signature(message_id, timestamp);
        signature.add(body);
        format!("{SIGNATURE_PREFIX}{}", BASE64.encode(signature.0.sign()))
    }

    /// The signature of a message whose body is still to be added.
    pub fn begin_signature(&self, message_id: &str, timestamp: &str) -> Signature {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &self.0);
        let mut signature = Signature(hmac::Context::with_key(&key));
        signature.add(format!("{message_id}.{timestamp}.").as_bytes());
        signature
    }
}

/// A signature that is worked out while its body comes, so that the body need not be kept.
///
/// ```
/// let secret = mcp_webhooks::delivery::Secret::random()?;
/// let mut signature = secret.begin_signature("msg_1", "1800000000");
/// signature.add(b"{");
/// signature.add(b"}");
/// assert!(signature.is_among(&secret.sign("msg_1", "1800000000", b"{}")));
/// # Ok::<_, mcp_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Signature(hmac::Context);

impl Signature {
    /// Adds the next part of the body.
    pub fn add(&mut self, part: &[u8]) {
        self.0.update(part);
    }

    /// Whether it is one of the `signatures` of the header [`SIGNATURE`].
    pub fn is_among(self, signatures: &str) -> bool {
        let right = self.0.sign();
        signatures
            .split_ascii_whitespace()
            .filter_map(|signature| BASE64.decode(signature.strip_prefix(SIGNATURE_PREFIX)?).ok())
            .any(|given| verify_slices_are_equal(&given, right.as_ref()).is_ok())
    }
}

impl FromStr for Secret {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bytes = text.strip_prefix(SECRET_PREFIX).and_then(|rest| BASE64.decode(rest).ok());
        match bytes {
            Some(bytes) if SECRET_BYTES.contains(&bytes.len()) => Ok(Self(bytes)),
            _ => Err(Error::invalid_params(
                "Invalid params: delivery.secret must be whsec_ and then 24 to 64 bytes in Base64",
            )),
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret").finish_non_exhaustive()
    }
}
