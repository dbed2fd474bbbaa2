//! What is limited, and which part of the budget each limit is.
//!
//! The parts must leave room for the program itself and for its allocator, even if all limits are reached at once.
//! Calls and listeners may each have a connection, so there must be fewer of either than connections, or a flood of them
//! would keep every new client out. `docs/settings.md` has the same table.

use std::fmt;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Something that takes memory, and so has a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Limited {
    /// The calls that run or wait.
    Calls,
    /// The requests that bring answers to waiting calls.
    Answers,
    /// The calls that wait for a modern caller's answer.
    WaitingCalls,
    /// The bytes of calls, and of unsent output.
    CallBytes,
    /// The requests that stay open: listeners for changes, and streams of events.
    Listeners,
    /// The bytes of the listeners' requests.
    ListenerBytes,
    /// The bytes of one request's body.
    BodySize,
    /// The bytes of all the bodies that are arriving.
    ArrivingBytes,
    /// The legacy sessions of Streamable HTTP.
    Sessions,
    /// The sessions of legacy SSE.
    SseSessions,
    /// The bytes of the POSTs that legacy SSE sessions have yet to read.
    SsePostBytes,
    /// The bytes of the events that are kept for resuming.
    ReplayBytes,
    /// The bytes that a legacy call may write ahead of a client that is reading its stream.
    StreamWindow,
    /// The bytes of the buffers of all connections.
    ConnectionBytes,
    /// The requests on one connection of HTTP/2.
    Streams,
    /// The bytes of running tasks and of their outcomes.
    TaskBytes,
    /// The bytes of the emitted events that are kept for replay.
    EventBytes,
    /// The subscriptions by webhook.
    Webhooks,
    /// The calls that relays have running at servers over HTTP.
    UpstreamStreams,
    /// The bytes of the results that a relay is receiving over HTTP.
    DownloadBytes,
}

/// How one limit follows from the budget.
struct Rule {
    /// The limit is the budget divided by this.
    divisor: usize,
    /// The limit is never more than this, which is also the limit where there is no budget.
    default: usize,
    /// The setting that takes the place of the rule, if there is one.
    setting: Option<&'static str>,
}

impl Limited {
    fn rule(self) -> Rule {
        let (divisor, default, setting) = match self {
            Self::Calls | Self::Answers => {
                (256 * KIB, 20_000, Some("max_calls or max_queued_calls"))
            }
            Self::WaitingCalls => (256 * KIB, 10_000, Some("max_waiting_calls")),
            Self::CallBytes => (8, 512 * MIB, Some("max_call_bytes")),
            Self::Listeners => (256 * KIB, 200_000, Some("max_listeners")),
            Self::ListenerBytes => (128, 512 * MIB, Some("max_call_bytes")),
            Self::BodySize => (32, 8 * MIB, Some("max_body_size")),
            Self::ArrivingBytes => (12, 512 * MIB, Some("max_arriving_bytes")),
            Self::Sessions => (256 * KIB, 100_000, Some("max_sessions")),
            Self::SseSessions => (512 * KIB, 100_000, Some("max_sessions")),
            Self::SsePostBytes => (16, 256 * MIB, None),
            Self::ReplayBytes => (32, 64 * MIB, Some("max_replay_bytes")),
            Self::StreamWindow => (64 * KIB, 64 * KIB, None),
            Self::ConnectionBytes => (6, usize::MAX, Some("max_connections")),
            Self::Streams => (512 * KIB, 1000, None),
            Self::TaskBytes => (32, 512 * MIB, Some("max_bytes")),
            Self::EventBytes => (64, 64 * MIB, None),
            Self::Webhooks => (2 * MIB, 10_000, Some("max_subscriptions")),
            Self::UpstreamStreams => (512 * KIB, usize::MAX, None),
            Self::DownloadBytes => (16, usize::MAX, None),
        };
        Rule { divisor, default, setting }
    }
}

/// The most that there can be of something. It is displayed as what raises it, to follow the word "raise" in a refusal.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    amount: usize,
    setting: Option<&'static str>,
    source: Source,
}

/// What has decided the amount of a limit.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Source {
    User,
    Budget,
    Default,
}

impl Limit {
    pub(super) fn new(what: Limited, set: Option<usize>, budget: Option<usize>) -> Self {
        let Rule { divisor, default, setting } = what.rule();
        let (amount, source) = match (set, budget) {
            (Some(set), _) => (set, Source::User),
            (None, Some(budget)) if budget / divisor < default => {
                (budget / divisor, Source::Budget)
            }
            (None, _) => (default, Source::Default),
        };
        Self { amount, setting, source }
    }

    /// The number of things, or of bytes.
    pub fn amount(self) -> usize {
        self.amount
    }

    /// Whether the user has set this very limit.
    pub fn is_set(self) -> bool {
        self.source == Source::User
    }

    /// Whether a larger budget would raise it.
    pub fn follows_budget(self) -> bool {
        self.source == Source::Budget
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.setting {
            Some(setting) if self.follows_budget() => write!(f, "--max-memory or {setting}"),
            Some(setting) => f.write_str(setting),
            None => f.write_str("--max-memory"),
        }
    }
}
