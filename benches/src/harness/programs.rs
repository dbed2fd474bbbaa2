//! Building the programs that are measured.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

#[derive(Clone)]
pub struct Program {
    pub name: String,
    pub side: Side,
    pub roles: &'static [Role],
    pub command: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    Ours,
    Peer,
    Floor,
}

/// What a program can do.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Echo,
    /// Its port has HTTP/2 too, and it takes `--tls-cert` and `--tls-key`.
    Secure,
    Count,
    Sse,
    Redis,
    /// With `--tools N` it has so many tools.
    Tools,
    /// With `--call PROGRAM --tasks N` it prints a line for each hundred calls.
    Client,
    Bridge,
    /// Its command has `$PORT`, and `$CHILD` or a host's `$FILE` with that child.
    Gateway,
    /// With `--as-tasks` every call is a task: of `echo`, or of `wait`, which never ends.
    Tasks,
    /// It has the tool `publish` and the event type `message`.
    Events,
}

fn program(name: &str, side: Side, roles: &'static [Role], command: &[&Path]) -> Program {
    let command = command.iter().map(|word| word.display().to_string()).collect();
    Program { name: name.into(), side, roles, command }
}

/// The programs that have one of the `wanted` roles, built. `demo` comes first in any case, and ours before the others.
pub fn prepare(
    wanted: &[Role],
    folder: Option<PathBuf>,
    with_peers: bool,
    also: Vec<String>,
) -> Result<Vec<Program>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut programs = ours(wanted, &root, folder.as_deref())?;
    if with_peers {
        programs.extend(rust_peers(wanted, &root)?);
        programs.extend(node_peers(&root)?);
        if wanted.contains(&Role::Gateway) {
            programs.extend(other_gateways(&root)?);
        }
    }
    programs.extend(
        also.iter().map(|path| program(path, Side::Peer, &[Role::Echo], &[Path::new(path)])),
    );
    programs.iter().try_for_each(|program| uncache(Path::new(&program.command[0])))?;
    Ok(programs)
}

fn has_any(roles: &[Role], wanted: &[Role]) -> bool {
    roles.iter().any(|role| wanted.contains(role))
}

/// Our programs, which are taken from `folder` if there is one.
fn ours(wanted: &[Role], root: &Path, folder: Option<&Path>) -> Result<Vec<Program>> {
    use Role::*;
    let path_of = |binary| match folder {
        Some(folder) => Ok(folder.join(binary)),
        None => build(root, &["--workspace", "--bin", binary]),
    };
    let demo_roles = &[Echo, Secure, Count, Sse, Redis, Events];
    let mut programs = vec![program("demo", Side::Ours, demo_roles, &[&path_of("demo")?])];
    let subject_roles = &[Tools, Client, Tasks];
    if has_any(subject_roles, wanted) {
        programs.push(program(
            "mcp-transports",
            Side::Ours,
            subject_roles,
            &[&path_of("bench-subject")?],
        ));
    }
    if has_any(&[Bridge, Gateway], wanted) {
        let bridge = path_of("mcp-bridge")?;
        programs.push(program("mcp-bridge", Side::Ours, &[Bridge], &[&bridge]));
        programs.push(gateway(
            "mcp-bridge",
            Side::Ours,
            &[&bridge],
            "serve --port $PORT --config $FILE",
        ));
    }
    Ok(programs)
}

/// The other Rust SDKs on each of tokio's runtimes, and the floor. Each is built alone, because some turn on serde_json
/// features that change everyone's speed.
fn rust_peers(wanted: &[Role], root: &Path) -> Result<Vec<Program>> {
    use Role::*;
    let mut programs = Vec::new();
    for (name, feature, roles) in [
        ("rmcp", "secure", &[Secure][..]),
        ("rmcp", "", &[Echo, Count, Tools, Client, Tasks]),
        ("tower-mcp", "", &[Echo]),
        ("turbomcp", "", &[Echo]),
        ("floor", "secure", &[Secure]),
        ("floor", "", &[Echo]),
    ] {
        if !has_any(roles, wanted) {
            continue;
        }
        let args = ["--target-dir", "../../../target/peers", "--features", feature];
        let built = build(&root.join("benches/peers").join(name), &args)?;
        // The build with no feature takes its place.
        let binary = built.with_extension(feature);
        if binary != built {
            std::fs::copy(built, &binary)?;
        }
        if name == "floor" {
            programs.push(program(name, Side::Floor, roles, &[&binary, Path::new("single")]));
            continue;
        }
        for runtime in ["single", "multi"] {
            let name = format!("{name}, {runtime}-thread");
            programs.push(program(&name, Side::Peer, roles, &[&binary, Path::new(runtime)]));
        }
    }
    Ok(programs)
}

fn node_peers(root: &Path) -> Result<[Program; 3]> {
    let folder = root.join("interop/node");
    install(&folder, "node_modules", &["npm ci --ignore-scripts"])?;
    let on_node = |name, roles, script| {
        program(name, Side::Peer, roles, &[Path::new("node"), &folder.join(script)])
    };
    Ok([
        on_node("TypeScript SDK", &[Role::Echo], "echo.js"),
        on_node("TypeScript SDK", &[Role::Events], "publisher.js"),
        on_node("mcp-remote", &[Role::Bridge], "node_modules/.bin/mcp-remote"),
    ])
}

/// A file that has just been written is mapped in larger pieces than one that is read from disk, which
/// adds a MiB or two to the memory of whichever program was built last.
fn uncache(program: &Path) -> Result<()> {
    if program.is_file() {
        let file = std::fs::File::open(program)?;
        file.sync_all()?;
        rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed)?;
    }
    Ok(())
}

fn gateway(name: &str, side: Side, command: &[&Path], args: &str) -> Program {
    let words: Vec<_> = command.iter().copied().chain(args.split(' ').map(Path::new)).collect();
    program(name, side, &[Role::Gateway], &words)
}

/// With sessions, and with no log, which ours keeps.
fn other_gateways(root: &Path) -> Result<[Program; 3]> {
    let (folder, loopback) =
        (root.join("benches/peers/gateways"), root.join("interop/node/loopback.js"));
    install(&folder, "node_modules", &["npm ci --ignore-scripts"])?;
    install(
        &folder,
        "venv/bin/mcp-proxy",
        &["python3 -m venv venv", "venv/bin/pip install -r requirements.txt"],
    )?;
    let on_node = |name, program: &str, args| {
        let program = folder.join("node_modules/.bin").join(program);
        gateway(
            name,
            Side::Peer,
            &[Path::new("node"), Path::new("--import"), &loopback, &program],
            args,
        )
    };
    Ok([
        on_node(
            "supergateway",
            "supergateway",
            "--port $PORT --outputTransport streamableHttp --stateful --logLevel none --stdio $CHILD",
        ),
        on_node(
            "mcp-proxy (npm)",
            "mcp-proxy",
            "--host 127.0.0.1 --port $PORT --no-eventStore -- $CHILD",
        ),
        gateway(
            "mcp-proxy (PyPI)",
            Side::Peer,
            &[&folder.join("venv/bin/mcp-proxy")],
            "--host 127.0.0.1 --port $PORT --log-level ERROR $CHILD",
        ),
    ])
}

/// Runs `steps` in `folder`, unless that has what they `make`.
fn install(folder: &Path, make: &str, steps: &[&str]) -> Result<()> {
    let is_there = folder.join(make).exists();
    for step in steps.iter().filter(|_| !is_there) {
        let done = Command::new("sh").args(["-c", step]).current_dir(folder).output();
        ensure!(
            done.is_ok_and(|it| it.status.success()),
            "{step} failed; install Node 22 and Python, or give --no-peers"
        );
    }
    Ok(())
}

fn build(folder: &Path, args: &[&str]) -> Result<PathBuf> {
    #[derive(Deserialize)]
    struct Artifact {
        executable: PathBuf,
    }
    let output = Command::new(env!("CARGO"))
        .args(["build", "--locked", "--release", "--message-format=json-render-diagnostics"])
        .args(args)
        .current_dir(folder)
        .stderr(std::process::Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "the build in {folder:?} failed");
    let mut lines = output.stdout.split(|byte| *byte == b'\n');
    let artifact = lines.find_map(|line| serde_json::from_slice::<Artifact>(line).ok());
    Ok(artifact.with_context(|| format!("cargo named no program in {folder:?}"))?.executable)
}
