//! The variables that an operator can set for any HTTP server, mounted or not.

use mcp_core::{Error, ErrorKind, exchange::Quoted};

use crate::HttpConfig;

/// Sets one setting from its text, or says what is wrong with that.
type Setter = fn(HttpConfig, &str) -> Result<HttpConfig, &'static str>;

const VARIABLES: [(&str, Setter); 7] = [
    ("MCP_STATELESS", |config, text| Ok(config.stateless(switch(text)?))),
    ("MCP_SHARED_PATH", |config, text| Ok(config.shared_path(switch(text)?))),
    ("MCP_SESSION_QUERY", |config, text| Ok(config.session_query(switch(text)?))),
    ("MCP_ALLOW_CREDENTIALS", |config, text| Ok(config.allow_credentials(switch(text)?))),
    ("MCP_ALLOWED_ORIGINS", |config, text| Ok(config.allowed_origins(items(text)))),
    ("MCP_ALLOWED_HOSTS", |config, text| Ok(config.allowed_hosts(items(text)))),
    ("MCP_PUBLIC_URL", |config, text| Ok(config.public_url(text))),
];

/// Reads the value of a switch, such as `true`, `On` or `0`, or says what was expected.
pub fn switch(text: &str) -> Result<bool, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err("expected true or false"),
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

impl HttpConfig {
    /// Applies `MCP_ALLOWED_HOSTS` and the other variables that are set, in place of what the code has set. A
    /// server does this by itself, unless it was done before, so what you set after this has the last word.
    ///
    /// `flag` is given each variable's name. It may return a flag and its value, which then count instead.
    pub fn with_environment(
        mut self,
        flag: impl Fn(&str) -> Option<(&'static str, String)>,
    ) -> Result<Self, Error> {
        for (variable, set) in VARIABLES {
            let from_environment = || {
                let value = std::env::var_os(variable)?;
                Some((variable, value.to_string_lossy().into_owned()))
            };
            let is_set = |(_, value): &(&str, String)| !value.trim().is_empty();
            let given = flag(variable).filter(is_set).or_else(from_environment).filter(is_set);
            let Some((source, value)) = given else { continue };
            self = set(self, value.trim()).map_err(|reason| {
                let message = format!("Bad value {} for {source}: {reason}", Quoted(value.trim()));
                Error::new(ErrorKind::Config, message)
            })?;
        }
        self.has_environment = true;
        Ok(self)
    }

    /// [`HttpConfig::with_environment`], unless that has been done.
    pub(crate) fn completed(self) -> Result<Self, Error> {
        if self.has_environment { Ok(self) } else { self.with_environment(|_| None) }
    }
}
