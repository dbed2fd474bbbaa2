//! `mcp-bridge serve`: a stdio server, or those of a host's file, over HTTP.
//!
//! This module serves the command after `--`, and hands a file to `gateway`. A child is one running process of that
//! command.

use std::sync::Arc;

use mcp_transports::{
    BoxError, Caller, Client, ClientConfig, EndpointConfig, Error, Handler, Options, Relay, Serve,
    http::{HttpConfig, auth::Key},
    stdio::ChildProcess,
    webhooks::Webhooks,
};

use crate::{
    callers::{Callers, Person, person},
    flags,
    gateway::{self, routing::CallerRoute},
    own_files::OwnFiles,
    sessions::{Activity, People, control},
    stderr,
    upstream::{self, Upstream},
};

/// These variables are meant for us. A child that read them would serve HTTP itself, or learn our secrets.
const OURS: [&str; 10] = [
    "PORT",
    "MCP_PORT",
    "MCP_TRANSPORT",
    "MCP_PROTOCOLS",
    "MCP_MAX_MEMORY",
    "MCP_BRIDGE_TOKEN",
    "MCP_STATE_KEY",
    "MCP_REDIS_URL",
    "MCP_TLS_CERT",
    "MCP_TLS_KEY",
];

pub async fn run(flags: flags::Serve) -> Result<(), BoxError> {
    Serve::start_logging()?;
    // Each connection is an open file. If this fails, the log names the limit when it is reached.
    let _ = rlimit::increase_nofile_limit(1 << 20);
    #[cfg(unix)]
    crate::hangup::stop_gently().await?;
    refuse_shared_store(&flags)?;
    let callers = Callers::of(&flags)?;
    match &flags.config {
        Some(path) => gateway::on_http(path, &flags, callers).await,
        None => serve_command(&flags, callers).await,
    }
}

/// A shared store would let each replica serve a session with a child of its own, which knows nothing of the others.
fn refuse_shared_store(flags: &flags::Serve) -> Result<(), BoxError> {
    let url = std::env::var_os("MCP_REDIS_URL").unwrap_or_default();
    if url.to_string_lossy().trim().is_empty() || flags.shared_child {
        return Ok(());
    }
    let cure = match flags.config {
        Some(_) => "",
        None => ", or give --shared-child if the server keeps no state",
    };
    Err(format!(
        "MCP_REDIS_URL is set, but replicas cannot share a store: what a child remembers stays with that \
         child. Unset it and route each caller to one replica, as deploy/gateway/nginx.conf does{cure}"
    )
    .into())
}

/// Serves the command after `--`, with a relay that starts it for each who needs a child of their own.
async fn serve_command(flags: &flags::Serve, callers: Option<Callers>) -> Result<(), BoxError> {
    let program = Arc::new(Program::of(flags, callers.as_ref())?);
    let upstream = health_of(program.clone());
    let upstream_for_health = upstream.clone();
    let relay = if flags.shared_child {
        Relay::shared(move |config| start_noting(program.clone(), upstream.clone(), config, None))
    } else {
        Relay::for_callers(move |config, cx| {
            start_noting(program.clone(), upstream.clone(), config, cx.caller().cloned())
        })
    };
    let relay = flags.limit(relay).persons(person::is_one_person);
    // A child may take a caller's roots as leave to use this machine's files, so they pass only on demand.
    let relay = if flags.roots { relay.pass_roots() } else { relay.hide_roots() };

    let http = match &callers {
        Some(callers) => HttpConfig::new().auth(callers.auth.clone()),
        None => HttpConfig::new(),
    };
    let activity = Activity::default();
    let relays = vec![("the server".to_owned(), relay.clone())];
    let people = People::new(activity.clone(), callers.clone(), move || relays.clone());
    let mut serve = flags
        .serve(relay.clone(), http, &activity)
        .health_check(move || upstream_for_health.clone().can_start())
        .on_listening(move |address| control::open(address, people));
    if flags.routed {
        serve = serve.fallback(CallerRoute::new(callers));
    }
    // This name tells servers on one Redis apart. It is visible there, so it has only a hash of the command, whose
    // arguments may hold a secret.
    let command = Key::new(&flags.command.join(" ".as_ref()).to_string_lossy()).fingerprint();
    let outcome = serve.name_in_store(format!("mcp-bridge {command}")).run().await;
    relay.close().await;
    Ok(outcome?)
}

/// Starts `program` for `caller`, and tells `upstream` how that has gone.
async fn start_noting(
    program: Arc<Program>,
    upstream: Arc<Upstream>,
    config: ClientConfig,
    caller: Option<Caller>,
) -> Result<Client, Error> {
    let outcome = program.start(config, caller.as_ref()).await;
    let started = match &outcome {
        Ok(_) => Ok(()),
        Err(error) => Err(error.clone()),
    };
    upstream.note(started, caller.as_ref());
    outcome
}

/// Keeps track of whether `program` starts, for `/health`. If no caller has started it lately, it is started on trial.
fn health_of(program: Arc<Program>) -> Arc<Upstream> {
    Upstream::new("the server", move || {
        let program = program.clone();
        async move {
            let client = program.start(upstream::trial_config(), None).await?;
            drop(client.close().await);
            Ok(())
        }
    })
}

/// Refuses a command whose arguments would expose the bridge's own files, or everyone's homes.
fn check_folders(flags: &flags::Serve, gives_own_homes: bool) -> Result<(), BoxError> {
    let mut own_files = OwnFiles::of(flags)?;
    if gives_own_homes && let Ok(homes) = person::homes() {
        own_files.add_folder(&homes, "everyone's home in MCP_BRIDGE_DIR");
    }
    let words: Vec<_> =
        flags.command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    match own_files.check_command(&words, &std::env::current_dir()?) {
        Ok(()) => Ok(()),
        Err(cause) => {
            Err(format!("The command is refused: {cause}. Move that out of the folder").into())
        }
    }
}

/// The command after `--`.
struct Program {
    process: ChildProcess,
    /// Whether each caller's child gets a home folder of that caller's, in place of the operator's.
    gives_own_homes: bool,
}

impl Program {
    fn of(flags: &flags::Serve, callers: Option<&Callers>) -> Result<Self, BoxError> {
        let (program, args) =
            flags.command.split_first().ok_or("Give the server's command after --")?;
        let mut process = ChildProcess::new(program).args(args);
        // A program that cannot be found stops start-up, and not the first call.
        process.program_path()?;
        let gives_own_homes =
            !flags.shared_home && callers.is_some_and(|callers| callers.are_several);
        check_folders(flags, gives_own_homes)?;
        for name in OURS {
            process = process.env_remove(name);
        }
        Ok(Self { process, gives_own_homes })
    }

    async fn start(&self, config: ClientConfig, caller: Option<&Caller>) -> Result<Client, Error> {
        let mut process = self.process.clone().on_stderr(stderr::logger("the server", caller));
        if self.gives_own_homes {
            for name in person::OPERATORS_FOLDERS {
                process = process.env_remove(name);
            }
            for (name, value) in person::variables_for(&Person::of(caller).home()?) {
                process = process.env(name, value);
            }
        }
        Client::connect_with(vec![Box::new(process)], config).await
    }
}

impl flags::Serve {
    pub fn options(&self) -> Options {
        self.mcp.clone().http_by_default()
    }

    /// Gives `relay` the limits that the flags set for children.
    pub fn limit(&self, relay: Relay) -> Relay {
        self.limit_idling(relay)
            .max_connections(self.max_children.into())
            .name_limit("--max-children")
    }

    pub fn limit_idling(&self, relay: Relay) -> Relay {
        match self.idle_timeout {
            Some(timeout) => relay.idle_timeout(timeout),
            None => relay,
        }
    }

    /// The HTTP server for `handler`, as the flags describe it. `activity` learns what its callers have open.
    pub fn serve(&self, handler: impl Handler, mut http: HttpConfig, activity: &Activity) -> Serve {
        if let Some(resource) = &self.company.resource {
            http = http.public_url(resource);
        }
        Serve::new(activity.watch("", Webhooks::new(handler)))
            .endpoint(EndpointConfig::new().observer(activity.clone()))
            .options(self.options())
            .http(http)
            .test_page(self.test_page)
    }
}
