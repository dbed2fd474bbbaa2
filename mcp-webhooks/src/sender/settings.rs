//! What the author has set, and what the operator adds to it in the environment.
//!
//! An empty variable counts as unset, and a bad value stops start-up.

use std::{net::IpAddr, sync::Arc};

use futures::future::BoxFuture;
use mcp_core::{BoxError, Caller, Error, ErrorKind, wire::Quoted};
use mcp_transport_http::client::TrustedRoots;

use super::addresses::AllowedAddresses;

pub(super) const NETWORKS_VARIABLE: &str = "MCP_WEBHOOK_NETWORKS";
const AUTHORITIES_VARIABLE: &str = "MCP_WEBHOOK_CA_FILE";

/// Finds the addresses of a host.
pub(super) type Resolver =
    dyn Fn(String) -> BoxFuture<'static, Result<Vec<IpAddr>, BoxError>> + Send + Sync;

/// Finds the caller that has an id, if that caller still has access.
pub(super) type FindCaller =
    dyn Fn(String) -> BoxFuture<'static, Result<Option<Caller>, BoxError>> + Send + Sync;

#[derive(Default)]
pub(super) struct Settings {
    pub(super) networks: Vec<String>,
    /// Each is a PEM text.
    pub(super) root_certificates: Vec<Vec<u8>>,
    pub(super) resolver: Option<Arc<Resolver>>,
    pub(super) find_caller: Option<Arc<FindCaller>>,
    pub(super) max_subscriptions: Option<usize>,
}

impl Settings {
    pub(super) fn allowed_addresses(&self) -> Result<AllowedAddresses, Error> {
        let mut allowed = AllowedAddresses::default();
        for network in &self.networks {
            allowed.add(network).map_err(|reason| bad(network, "allow_networks", reason))?;
        }
        let list = variable(NETWORKS_VARIABLE).unwrap_or_default();
        for network in list.split([',', ' ']).filter(|network| !network.is_empty()) {
            allowed.add(network).map_err(|reason| bad(network, NETWORKS_VARIABLE, reason))?;
        }
        Ok(allowed)
    }

    pub(super) fn trusted_roots(&self) -> Result<TrustedRoots, Error> {
        let mut roots = TrustedRoots::default();
        for pem in &self.root_certificates {
            roots.add(pem).map_err(|reason| {
                Error::new(ErrorKind::Config, format!("Bad value for root_certificates: {reason}"))
            })?;
        }
        if let Some(path) = variable(AUTHORITIES_VARIABLE) {
            let pem = std::fs::read(&path);
            let pem = pem.map_err(|error| bad(&path, AUTHORITIES_VARIABLE, &error.to_string()))?;
            roots.add(&pem).map_err(|reason| bad(&path, AUTHORITIES_VARIABLE, reason))?;
        }
        Ok(roots)
    }
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

fn bad(value: &str, setting: &str, reason: &str) -> Error {
    Error::new(ErrorKind::Config, format!("Bad value {} for {setting}: {reason}", Quoted(value)))
}
