//! The messages that only the revisions before 2026-07-28 have: how `initialize` is read, and how it is answered
//! from a handler's `server/discover`.
//!
//! These are functions of a message alone. What a session does with them is up to its `Peer`.

use serde::{Deserialize, Serialize};

use super::revisions;
use crate::{
    schema::protocol::{DiscoverResult, Implementation, LogLevel},
    wire::{Error, Method, ProtocolVersion, RawJson, Reply, Request, json::Members, key},
};

/// The most bytes that a session keeps of a client's capabilities, and of its description.
const MAX_KEPT: usize = 8 * 1024;

/// The params of `logging/setLevel`.
#[derive(Deserialize)]
pub(super) struct Level {
    pub(super) level: LogLevel,
}

/// What a session keeps of an `initialize`.
pub(super) struct Initialize {
    /// The revision that the session will speak, which may differ from the one that the client asked for.
    pub(super) version: ProtocolVersion,
    pub(super) capabilities: RawJson,
    /// The client's description of itself, unless that is unreadable or too long.
    pub(super) client: Option<RawJson>,
}

impl Initialize {
    /// Reads the request, and chooses one of the `served` revisions.
    pub(super) fn read(request: &Request, served: &[ProtocolVersion]) -> Result<Self, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Params {
            protocol_version: String,
            capabilities: Option<RawJson>,
            client_info: Option<RawJson>,
        }

        let params: Params = request.params()?;
        let version = revisions::choose_legacy(served, &params.protocol_version)?;
        let capabilities = params.capabilities.unwrap_or(RawJson::empty_object());
        if capabilities.as_str().len() > MAX_KEPT {
            let message = format!("Invalid params: capabilities are over {MAX_KEPT} bytes");
            return Err(Error::invalid_params(message));
        }
        let client = params.client_info.as_ref().and_then(client_info_to_keep);
        Ok(Self { version, capabilities, client })
    }
}

/// A client's description without its icons, if it can be read and is short enough.
fn client_info_to_keep(sent: &RawJson) -> Option<RawJson> {
    let mut info = Implementation::read_loosely(sent.as_str())?;
    info.icons = None;
    let written = RawJson::new(&info).ok()?;
    if written.as_str().len() > MAX_KEPT {
        return None;
    }
    // The session keeps this for long, and a copy has no spare capacity.
    Some(RawJson::trusted(written.as_str()))
}

/// The `server/discover` that the handler gets for an `initialize`. Only the `_meta` is passed on.
pub(super) fn discover_request(initialize: &Request) -> Result<Request, Error> {
    #[derive(Serialize, Deserialize)]
    struct Params {
        #[serde(rename = "_meta", skip_serializing_if = "Option::is_none")]
        meta: Option<RawJson>,
    }

    let params: Params = initialize.params()?;
    Request::new(Method::DISCOVER, &params)
}

/// A handler's answer to `server/discover`, on its way to becoming the result of `initialize`.
pub(super) struct Discovery {
    /// The answer as it came, with the members that we do not know.
    reply: Reply,
    parsed: DiscoverResult,
}

impl Discovery {
    pub(super) fn read(reply: Reply) -> Result<Self, Error> {
        let parsed = reply.parse()?;
        Ok(Self { reply, parsed })
    }

    /// Whether the server says that it tells of changes to any of its lists.
    pub(super) fn announces_list_changes(&self) -> bool {
        let capabilities = &self.parsed.capabilities;
        let lists = [&capabilities.tools, &capabilities.prompts, &capabilities.resources];
        lists.into_iter().flatten().any(|list| list.list_changed == Some(true))
    }

    /// Takes out every promise to tell of changes.
    pub(super) fn withdraw_change_notifications(&mut self) {
        let capabilities = &mut self.parsed.capabilities;
        let lists =
            [&mut capabilities.tools, &mut capabilities.prompts, &mut capabilities.resources];
        for list in lists.into_iter().flatten() {
            list.list_changed = None;
            list.subscribe = None;
        }
    }

    /// The result of `initialize` for a session of `version`. Members that we do not know stay in it.
    pub(super) fn into_initialize_result(self, version: ProtocolVersion) -> Result<Reply, Error> {
        let mut meta = self.parsed.meta.unwrap_or_default();
        let server_info = match meta.remove(key::SERVER_INFO) {
            Some(info) => serde_json::from_value(info)?,
            None => Implementation::new("unnamed", "0"),
        };

        let mut result: Members = self.reply.parse()?;
        result.0.retain(|(name, value)| {
            value.as_str() != "null" && !matches!(&**name, "supportedVersions" | "_meta")
        });
        result.set("protocolVersion", RawJson::new(&version)?);
        result.set("capabilities", RawJson::new(&self.parsed.capabilities.without_events())?);
        result.set("serverInfo", RawJson::new(&server_info)?);
        if !meta.is_empty() {
            result.set("_meta", RawJson::new(&meta)?);
        }
        Reply::new(&result)
    }
}
