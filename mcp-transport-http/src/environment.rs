//! The variables that an operator can set for any HTTP server, mounted or not.
//!
//! They are applied once. An empty variable counts as unset, and a malformed one stops start-up.

use mcp_core::{Error, ErrorKind, exchange::Quoted};

use crate::config::HttpConfig;

/// Sets one setting from its text, or says what is wrong with the text.
type Setter = fn(HttpConfig, &str) -> Result<HttpConfig, &'static str>;

/// Each variable's name, with the setter of its setting.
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

/// The items of a list that is separated by commas.
fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// The text that an operator has given for a setting.
struct Given {
    /// The flag or the variable that has it.
    source: &'static str,
    text: String,
}

impl Given {
    /// The value of `flag`, or else that of `variable`. A blank value counts as none.
    fn find(variable: &'static str, flag: Option<(&'static str, String)>) -> Option<Self> {
        if let Some((flag, text)) = flag
            && let Some(given) = Self::unless_blank(flag, &text)
        {
            return Some(given);
        }
        Self::unless_blank(variable, &std::env::var_os(variable)?.to_string_lossy())
    }

    fn unless_blank(source: &'static str, text: &str) -> Option<Self> {
        match text.trim() {
            "" => None,
            text => Some(Self { source, text: text.to_owned() }),
        }
    }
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
            let Some(Given { source, text }) = Given::find(variable, flag(variable)) else {
                continue;
            };
            self = set(self, &text).map_err(|reason| {
                let message = format!("Bad value {} for {source}: {reason}", Quoted(&text));
                Error::new(ErrorKind::Config, message)
            })?;
        }
        self.has_environment = true;
        Ok(self)
    }

    /// [`HttpConfig::with_environment`], unless that has been done.
    pub(crate) fn with_environment_once(self) -> Result<Self, Error> {
        if self.has_environment { Ok(self) } else { self.with_environment(|_| None) }
    }
}
