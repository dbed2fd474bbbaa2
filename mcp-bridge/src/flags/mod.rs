//! The command line: its commands, and the flags of each.

mod reach;

use std::{ffi::OsString, net::IpAddr, path::PathBuf, time::Duration};

use clap::{
    Args, CommandFactory, Parser, Subcommand, ValueEnum,
    builder::{NonEmptyStringValueParser, Resettable},
    error::{ContextKind, ContextValue, ErrorKind},
};
use mcp_transports::Options;

pub use self::reach::{Browser, Login, Machine, Reach};
use crate::mcp_remote;

/// Offers the MCP server at URL on stdio, to a host of any revision. It takes the place of `npx mcp-remote`.
#[derive(Parser)]
#[command(
    version,
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    args_override_self = true
)]
#[command(
    after_help = "Logins, callers' homes and the logs of spawned servers are kept in MCP_BRIDGE_DIR, or else in ~/.mcp-bridge."
)]
pub struct Flags {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Subcommand)]
pub enum Command {
    /// Offer a stdio server, or all those of a host's file, on Streamable HTTP and legacy SSE
    Serve(Box<Serve>),
    /// Try each server of a host's file as serve would, with the same flags; exit with 1 if anything is wrong
    Check(Box<Check>),
    /// List what people have open at a running serve, or end what one of them has
    Sessions(Sessions),
    /// Print what a server is and offers
    Inspect(Box<Look>),
    /// Call a tool and print its result; exit with 1 if it has failed
    Call(Box<Call>),
    /// Follow an event type and print a line for each event, until Ctrl-C
    Follow(Box<Follow>),
    /// Add a person to the file of `serve --token-file` and print their token, or remove one
    Token(TokenCommand),
    /// Stop the server that --spawn has started
    Stop {
        /// The URL that was given with --spawn
        url: String,
    },
}

#[derive(Args)]
#[command(mut_arg("config", |flag| flag.required(true).help("The file to check")))]
#[command(mut_arg("command", |words| words.hide(true).required_unless_present(Resettable::Reset)))]
pub struct Check {
    /// How long each server may take to start and to give its lists; 0 for no limit
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    pub timeout: Duration,
    #[command(flatten)]
    pub serve: Serve,
}

#[derive(Args)]
pub struct Sessions {
    #[command(subcommand)]
    pub action: Option<SessionsAction>,
    /// The port at which the bridge serves, if several run
    #[arg(long, global = true, value_name = "N")]
    pub port: Option<u16>,
    /// The address at which it serves, if several have that port
    #[arg(long = "host", global = true, value_name = "ADDR")]
    pub address: Option<IpAddr>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum SessionsAction {
    /// List everyone's sessions, requests and children, or one person's. This is the default
    List {
        /// A name in the token file, or an issuer's subject
        name: Option<String>,
    },
    /// End one person's sessions, requests and children. They keep their access
    End {
        /// A name in the token file, or an issuer's subject
        name: String,
    },
}

#[derive(Args)]
pub struct TokenCommand {
    pub action: TokenAction,
    /// The person's name
    pub name: String,
    /// The file, which gets only a hash of the token
    #[arg(long, value_name = "FILE")]
    pub token_file: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum TokenAction {
    Add,
    Remove,
}

#[derive(Args, Clone)]
pub struct Serve {
    #[command(flatten)]
    pub mcp: Options,
    /// Require this bearer token. Repeat it for callers that must not share a child (env: MCP_BRIDGE_TOKEN)
    #[arg(long)]
    pub token: Vec<String>,
    /// Require one of the tokens in this file, which has 'NAME: TOKEN' on each line and may be edited
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// Serve beyond loopback, or with a public URL, although no token is required
    #[arg(long)]
    pub allow_anonymous: bool,
    /// Give callers' roots to the child of COMMAND. A server of files takes them in place of its own folders
    #[arg(long, conflicts_with = "config")]
    pub roots: bool,
    /// Let the children of COMMAND share our home folder, where each person's would have their own
    #[arg(long, conflicts_with = "config")]
    pub shared_home: bool,
    /// Let one child of COMMAND serve everyone. It must be a server that keeps no state
    #[arg(long, conflicts_with_all = ["config", "roots"])]
    pub shared_child: bool,
    /// Tell a proxy at /caller whom a request is from, so that it can keep each person at one of several bridges
    #[arg(long)]
    pub routed: bool,
    /// Serve a page at / for trying the server in a browser
    #[arg(long)]
    pub test_page: bool,
    /// Serve the servers of this file of a host such as Claude Code or VS Code, and follow its edits
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    pub config: Option<PathBuf>,
    /// Reach the file's URLs through the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY, except for NO_PROXY
    #[arg(long, requires = "config")]
    pub enable_proxy: bool,
    #[command(flatten)]
    pub merging: Merging,
    /// How many children of one server run at once. Whoever holds the most makes room for another
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..))]
    pub max_children: u16,
    /// Stop a child that has had no call for this long; 0 for never. By default a session keeps its child. Any
    /// other stops after 600 seconds, or after a day if it is a legacy server that has answered a call
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub idle_timeout: Option<Duration>,
    /// The server's program and arguments
    #[arg(last = true, required_unless_present = "config")]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub company: CompanyLogin,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Company login")]
pub struct CompanyLogin {
    /// Require an access token of this OAuth issuer. Robots can have --token-file beside it
    #[arg(long, value_name = "URL", requires = "resource")]
    pub issuer: Option<String>,
    /// The address that clients reach the bridge at, with no /mcp, which is the audience of those tokens
    #[arg(long, value_name = "URL", requires = "issuer")]
    pub resource: Option<String>,
    /// Let in only the members of this group. Repeat it to let in several
    #[arg(long, value_name = "GROUP", requires = "issuer", value_parser = NonEmptyStringValueParser::new())]
    pub require_group: Vec<String>,
    /// The claim that lists a user's groups, such as roles or realm_access.roles
    #[arg(long, value_name = "CLAIM", requires = "issuer", default_value = "groups")]
    pub group_claim: String,
    /// Let in only tokens with this claim. Each name must hold, with any of the values given for it
    #[arg(long, value_name = "NAME=VALUE", requires = "issuer")]
    pub require_claim: Vec<String>,
    /// Require this scope of every token, and tell hosts to ask for it
    #[arg(long, requires = "issuer", value_parser = NonEmptyStringValueParser::new())]
    pub scope: Vec<String>,
    /// Also take the values of this claim for scopes, such as roles or permissions
    #[arg(long, value_name = "CLAIM", requires = "issuer")]
    pub scope_claim: Vec<String>,
    /// Let a token with the first scope count as having the second
    #[arg(long, value_name = "SCOPE=SCOPE", requires = "issuer")]
    pub scope_implies: Vec<String>,
    /// Also accept this audience, for an issuer that knows the bridge under another name
    #[arg(long, requires = "issuer", value_parser = NonEmptyStringValueParser::new())]
    pub audience: Vec<String>,
    /// Also accept tokens with no audience that were issued to this client, as Cognito's are
    #[arg(long, value_name = "CLIENT_ID", requires = "issuer", value_parser = NonEmptyStringValueParser::new())]
    pub client_as_audience: Vec<String>,
    /// Also accept this name of the issuer in tokens, as in Entra ID's v1 tokens
    #[arg(long, value_name = "URL", requires = "issuer")]
    pub issuer_alias: Vec<String>,
    /// Let in this Entra ID tenant, where the issuer stands for many
    #[arg(long, value_name = "ID", requires = "issuer")]
    pub tenant: Vec<String>,
}

#[derive(Args, Clone)]
pub struct Merging {
    /// With --config, how long a list waits for a slow server once the others have answered
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    pub list_timeout: Duration,
}

#[derive(Args)]
pub struct Look {
    /// A URL, or a command line as one argument, or with --config the name of a server
    pub target: String,
    /// Print all of it, as JSON
    #[arg(long)]
    pub json: bool,
    /// Take the server from this file of a host such as Claude Code or VS Code
    #[arg(long, value_name = "FILE", conflicts_with = "header_command")]
    pub config: Option<PathBuf>,
    /// How long the server may take to start, or to answer with no progress; 0 for no limit
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    pub timeout: Duration,
    #[command(flatten)]
    pub reach: Reach,
}

#[derive(Args)]
pub struct Call {
    #[command(flatten)]
    pub look: Look,
    /// The tool's name
    #[arg(help_heading = None)]
    pub tool: String,
    /// Its arguments: a JSON object, or @FILE
    #[arg(help_heading = None, value_name = "ARGUMENTS_JSON")]
    pub arguments: Option<String>,
}

#[derive(Args)]
pub struct Follow {
    /// Go on after the place that an earlier run has ended with; by default start from now
    #[arg(long, allow_hyphen_values = true)]
    pub cursor: Option<String>,
    #[command(flatten)]
    pub look: Look,
    /// The event type's name
    #[arg(help_heading = None)]
    pub event: String,
    /// The subscription's arguments: a JSON object, or @FILE
    #[arg(help_heading = None, value_name = "ARGUMENTS_JSON")]
    pub arguments: Option<String>,
}

#[derive(Args)]
pub struct Remote {
    /// The server's address
    #[arg(required_unless_present = "config")]
    pub url: Option<String>,
    /// The port that the browser comes back to after a login; any free one by default
    pub callback_port: Option<u16>,
    /// Offer all the servers of this file of a host such as Claude Code or VS Code as one, in place of URL
    #[arg(long, value_name = "FILE", conflicts_with_all = ["url", "header", "header_file", "header_command", "ignore_tool", "spawn", "keep_alive", "ping_interval"])]
    pub config: Option<PathBuf>,
    /// Hide and block the tools whose names match, where * is any text
    #[arg(long, value_name = "PATTERN")]
    pub ignore_tool: Vec<String>,
    /// Start this command if nothing answers at the loopback URL. It outlives the bridge
    #[arg(long, value_name = "COMMAND")]
    pub spawn: Option<String>,
    /// Ping a legacy server every 30 seconds
    #[arg(long)]
    pub keep_alive: bool,
    /// Ping it this often
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub ping_interval: Option<Duration>,
    /// The memory budget that other limits follow from, such as 512MiB; by default 3/4 of what there is (env: MCP_MAX_MEMORY)
    #[arg(long, value_name = "SIZE")]
    pub max_memory: Option<String>,
    #[command(flatten)]
    pub merging: Merging,
    #[command(flatten)]
    pub reach: Reach,
}

/// Reads a number of seconds. Zero is no limit, which is taken to be thirty years.
fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time =
        text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = time.ok_or("expected a number of seconds")?;
    let never = Duration::from_secs(1 << 30);
    Ok(if time.is_zero() { never } else { time.min(never) })
}

impl Flags {
    /// Parses the command line, or exits. A host's file may still have the arguments that made `npx` run mcp-remote.
    pub fn read() -> Self {
        let mut command = Self::command();
        command.build();
        let mut words: Vec<_> = std::env::args_os().skip(1).collect();
        let has_run_npx = mcp_remote::remove_those_for_npx(&mut words, &command);
        let Some((words, arguments)) = mcp_remote::read(&words, &command) else {
            return Self::parse_or_exit(words);
        };
        let mut flags = Self::parse_or_exit(words);
        let reach = &mut flags.remote.reach;
        reach.mcp_remote = Some(arguments);
        // That is mcp-remote's default there, which a client may be registered with.
        if cfg!(windows) && has_run_npx && reach.browser.bind_host.is_none() {
            reach.browser.host.get_or_insert("127.0.0.1".into());
        }
        flags
    }

    fn parse_or_exit(words: Vec<OsString>) -> Self {
        let words = std::env::args_os().take(1).chain(words);
        Self::try_parse_from(words).unwrap_or_else(|mut error| {
            // Such a word is a piece of JSON that a shell has split, and may hold a secret.
            for kind in [ContextKind::InvalidValue, ContextKind::InvalidArg] {
                if error.get(kind).is_some_and(|word| word.to_string().contains(['"', '{', '}'])) {
                    error.insert(
                        kind,
                        ContextValue::String("(a piece of JSON; check the quotes)".into()),
                    );
                }
            }
            if error.kind() == ErrorKind::UnknownArgument
                && let Some(flag) = error.get(ContextKind::InvalidArg)
                && mcp_remote::is_like_a_restriction(&flag.to_string())
            {
                let message = format!(
                    "this command has no flag {flag}, and going on without it could allow more than you mean to; \
                     see --help for --ignore-tool, --issuer and --no-oauth\n"
                );
                clap::Error::raw(ErrorKind::UnknownArgument, message).exit();
            }
            error.exit()
        })
    }
}
