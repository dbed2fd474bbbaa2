//! Method names.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The name of a request or a notification. The constants work as patterns:
///
/// ```
/// # use mcp_transports::Method;
/// assert!(matches!(Method::from("tools/call"), Method::TOOLS_CALL));
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Method(Repr);

// A known name is never held as `Custom`, so the derived equality is right.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Repr {
    Known(Known),
    Custom(Box<str>),
}

macro_rules! methods {
    ($($constant:ident = $name:literal,)*) => {
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        enum Known {
            $($constant,)*
        }

        impl Method {
            $(
                #[doc = concat!("`", $name, "`")]
                pub const $constant: Self = Self(Repr::Known(Known::$constant));
            )*

            /// The name as it is sent.
            pub fn as_str(&self) -> &str {
                match &self.0 {
                    Repr::Custom(name) => name,
                    Repr::Known(_) => self.standard_name().unwrap_or_default(),
                }
            }

            /// The name, if it is that of one of the constants.
            pub fn standard_name(&self) -> Option<&'static str> {
                match self.0 {
                    $(Repr::Known(Known::$constant) => Some($name),)*
                    Repr::Custom(_) => None,
                }
            }
        }

        impl From<&str> for Method {
            fn from(name: &str) -> Self {
                match name {
                    $($name => Self::$constant,)*
                    _ => Self(Repr::Custom(name.into())),
                }
            }
        }
    };
}

methods! {
    TOOLS_CALL = "tools/call",
    TOOLS_LIST = "tools/list",
    DISCOVER = "server/discover",
    RESOURCES_LIST = "resources/list",
    RESOURCES_READ = "resources/read",
    RESOURCE_TEMPLATES_LIST = "resources/templates/list",
    PROMPTS_LIST = "prompts/list",
    PROMPTS_GET = "prompts/get",
    COMPLETE = "completion/complete",
    LISTEN = "subscriptions/listen",
    TASKS_GET = "tasks/get",
    TASKS_UPDATE = "tasks/update",
    TASKS_CANCEL = "tasks/cancel",
    ELICIT = "elicitation/create",
    CREATE_MESSAGE = "sampling/createMessage",
    ROOTS_LIST = "roots/list",
    INITIALIZE = "initialize",
    PING = "ping",
    SET_LOG_LEVEL = "logging/setLevel",
    RESOURCES_SUBSCRIBE = "resources/subscribe",
    RESOURCES_UNSUBSCRIBE = "resources/unsubscribe",
    INITIALIZED = "notifications/initialized",
    CANCELLED = "notifications/cancelled",
    PROGRESS = "notifications/progress",
    LOG_MESSAGE = "notifications/message",
    LISTEN_ACKNOWLEDGED = "notifications/subscriptions/acknowledged",
    TOOLS_CHANGED = "notifications/tools/list_changed",
    PROMPTS_CHANGED = "notifications/prompts/list_changed",
    RESOURCES_CHANGED = "notifications/resources/list_changed",
    RESOURCE_UPDATED = "notifications/resources/updated",
    TASK_CHANGED = "notifications/tasks",
    ROOTS_CHANGED = "notifications/roots/list_changed",
}

impl Method {
    /// Whether its result can be `input_required`.
    pub(crate) fn can_ask(&self) -> bool {
        matches!(*self, Self::TOOLS_CALL | Self::PROMPTS_GET | Self::RESOURCES_READ)
    }

    /// Whether its result has `ttlMs` and `cacheScope`.
    pub(crate) fn is_cacheable(&self) -> bool {
        matches!(
            *self,
            Self::DISCOVER
                | Self::TOOLS_LIST
                | Self::PROMPTS_LIST
                | Self::RESOURCES_LIST
                | Self::RESOURCE_TEMPLATES_LIST
                | Self::RESOURCES_READ
        )
    }
}

impl fmt::Debug for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&crate::wire::Quoted(self.as_str()), f)
    }
}

impl Serialize for Method {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for Method {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(|name| name.as_str().into())
    }
}
