//! Method names, and the one table of what the protocol says about each method.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Quoted;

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

/// Defines a constant for each known method, and the conversions between the constants and their names.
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
    DIRECTORY_READ = "resources/directory/read",
    SKILLS_LIST = "skills/list",
    SKILLS_GET = "skills/get",
    PROMPTS_LIST = "prompts/list",
    PROMPTS_GET = "prompts/get",
    COMPLETE = "completion/complete",
    LISTEN = "subscriptions/listen",
    TASKS_GET = "tasks/get",
    TASKS_UPDATE = "tasks/update",
    TASKS_CANCEL = "tasks/cancel",
    EVENTS_LIST = "events/list",
    EVENTS_POLL = "events/poll",
    EVENTS_STREAM = "events/stream",
    EVENTS_SUBSCRIBE = "events/subscribe",
    EVENTS_UNSUBSCRIBE = "events/unsubscribe",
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
    EVENTS_CHANGED = "notifications/events/list_changed",
    EVENTS_ACTIVE = "notifications/events/active",
    EVENT = "notifications/events/event",
    EVENTS_HEARTBEAT = "notifications/events/heartbeat",
    EVENTS_ERROR = "notifications/events/error",
    EVENTS_TERMINATED = "notifications/events/terminated",
}

/// What the protocol says about a method. Each field is explained at the [`Method`] function of its name.
#[derive(Clone, Copy)]
struct Traits {
    can_ask: bool,
    is_cacheable: bool,
    is_safe_to_repeat: bool,
    stays_open: bool,
    is_legacy_only: bool,
    is_modern_only: bool,
    mirrors_arguments: bool,
    subject: Option<Subject>,
    terminated_by: Option<Known>,
}

/// The member of a request's params that says what the request is about. Over HTTP, `Mcp-Name` repeats it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subject {
    /// The `name` of a tool, a prompt or an event type.
    Name,
    /// The `uri` of a resource.
    Uri,
    /// The `taskId` of a task.
    TaskId,
}

/// A method of which nothing special is known.
const PLAIN: Traits = Traits {
    can_ask: false,
    is_cacheable: false,
    is_safe_to_repeat: false,
    stays_open: false,
    is_legacy_only: false,
    is_modern_only: false,
    mirrors_arguments: false,
    subject: None,
    terminated_by: None,
};

/// A request that only looks at something.
const LOOKUP: Traits = Traits { is_safe_to_repeat: true, ..PLAIN };

/// A request about one subscription to an event type.
const SUBSCRIPTION: Traits = Traits {
    is_modern_only: true,
    mirrors_arguments: true,
    subject: Some(Subject::Name),
    ..LOOKUP
};

impl Method {
    /// The method's row in the table. Nothing else lists methods by these traits, so a new method needs only its row.
    #[inline]
    fn traits(&self) -> Traits {
        match *self {
            Self::TOOLS_CALL => Traits {
                can_ask: true,
                mirrors_arguments: true,
                subject: Some(Subject::Name),
                ..PLAIN
            },
            Self::PROMPTS_GET => Traits { can_ask: true, subject: Some(Subject::Name), ..LOOKUP },
            Self::RESOURCES_READ => {
                Traits { can_ask: true, is_cacheable: true, subject: Some(Subject::Uri), ..LOOKUP }
            }
            Self::DISCOVER
            | Self::TOOLS_LIST
            | Self::PROMPTS_LIST
            | Self::RESOURCES_LIST
            | Self::RESOURCE_TEMPLATES_LIST => Traits { is_cacheable: true, ..LOOKUP },
            // The extension gives none of these an `Mcp-Name`. It asks for no cache hints on a directory, but the
            // TypeScript client does.
            Self::SKILLS_LIST | Self::SKILLS_GET | Self::DIRECTORY_READ => {
                Traits { is_cacheable: true, ..LOOKUP }
            }
            Self::COMPLETE => LOOKUP,
            Self::LISTEN => Traits { stays_open: true, is_modern_only: true, ..PLAIN },
            Self::EVENTS_LIST => Traits { is_modern_only: true, ..LOOKUP },
            Self::EVENTS_UNSUBSCRIBE => SUBSCRIPTION,
            // With no replay, a lost result may have had events, or have shown that the subscription began anew. Only
            // the owner of the subscription can tell of that gap.
            Self::EVENTS_POLL | Self::EVENTS_SUBSCRIBE => {
                Traits { is_safe_to_repeat: false, ..SUBSCRIPTION }
            }
            // A stream that is sent again would start at its old cursor, so only its owner may open it again.
            Self::EVENTS_STREAM => Traits {
                stays_open: true,
                is_safe_to_repeat: false,
                terminated_by: Some(Known::EVENTS_TERMINATED),
                ..SUBSCRIPTION
            },
            Self::TASKS_GET | Self::TASKS_UPDATE | Self::TASKS_CANCEL => {
                Traits { is_safe_to_repeat: true, subject: Some(Subject::TaskId), ..PLAIN }
            }
            Self::INITIALIZE
            | Self::PING
            | Self::SET_LOG_LEVEL
            | Self::RESOURCES_SUBSCRIBE
            | Self::RESOURCES_UNSUBSCRIBE => Traits { is_legacy_only: true, ..PLAIN },
            _ => PLAIN,
        }
    }

    /// Whether its result can be `input_required`. These are the requests that run a function of the server's author.
    pub fn can_ask(&self) -> bool {
        self.traits().can_ask
    }

    /// Whether its result has `ttlMs` and `cacheScope`.
    pub fn is_cacheable(&self) -> bool {
        self.traits().is_cacheable
    }

    /// Whether the request changes nothing, or nothing more when it is sent a second time.
    pub fn is_safe_to_repeat(&self) -> bool {
        self.traits().is_safe_to_repeat
    }

    /// Whether the request stays open for as long as its sender likes, with notifications that carry its id.
    pub fn stays_open(&self) -> bool {
        self.traits().stays_open
    }

    /// Whether only the legacy revisions have the request. The endpoint answers such a request itself.
    pub fn is_legacy_only(&self) -> bool {
        self.traits().is_legacy_only
    }

    /// Whether only the modern revision has the request. To a legacy caller it is not found.
    pub fn is_modern_only(&self) -> bool {
        self.traits().is_modern_only
    }

    /// Whether the request has `arguments`, of which those marked `x-mcp-header` are repeated in HTTP headers.
    pub fn mirrors_arguments(&self) -> bool {
        self.traits().mirrors_arguments
    }

    /// The notification that tells the sender of a request that stays open not to send it again, if there is one.
    pub fn terminated_by(&self) -> Option<Self> {
        self.traits().terminated_by.map(|known| Self(Repr::Known(known)))
    }

    /// The member of the params that says what the request is about, if there is one.
    pub fn subject(&self) -> Option<Subject> {
        self.traits().subject
    }

    /// Whether the method belongs to the Skills extension.
    pub fn is_about_skills(&self) -> bool {
        matches!(*self, Self::SKILLS_LIST | Self::SKILLS_GET | Self::DIRECTORY_READ)
    }

    /// Whether the method belongs to tasks, those of the extension or the experimental ones of 2025-11-25.
    pub fn is_about_tasks(&self) -> bool {
        self.as_str().starts_with("tasks/")
    }

    /// Whether the method is a request or a notification of the events extension.
    pub fn is_about_events(&self) -> bool {
        self.as_str().trim_start_matches("notifications/").starts_with("events/")
    }
}

impl fmt::Debug for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&Quoted(self.as_str()), f)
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
