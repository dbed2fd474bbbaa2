//! What the gateway makes of a host's file.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use mcp_core::exchange::Quoted;
use mcp_transports::{BoxError, ServerEntry};

use super::{
    Mode,
    members::{self, Options},
    personal,
};
use crate::{
    callers::Access,
    filter::Filter,
    own_files::OwnFiles,
    secrets::{self, EntrySecrets},
};

/// The servers that are not disabled, by their names here.
pub type File = BTreeMap<String, Wanted>;

#[derive(Clone)]
pub struct Wanted {
    pub entry: ServerEntry,
    pub filter: Filter,
    pub access: Access,
    pub options: Options,
    pub secrets: EntrySecrets,
    /// What its child must not be given. On stdio there is nothing.
    pub own_files: Arc<OwnFiles>,
    pub mistake: Option<Mistake>,
}

#[derive(Clone)]
pub enum Mistake {
    /// The entry is no server that could be started, as a host would say too.
    BadEntry(String),
    /// Its child would be given the gateway's own files.
    ExposedFolder(String),
    /// It is not clear who may use what. This stops start-up.
    UnclearRule(String),
}

impl Mistake {
    pub fn cause(&self) -> &str {
        let (Self::BadEntry(cause) | Self::ExposedFolder(cause) | Self::UnclearRule(cause)) = self;
        cause
    }
}

/// What can stand in a path and before `__`.
pub fn plain_name(name: &str) -> String {
    let words = name.split(|it: char| !it.is_ascii_alphanumeric() && it != '-');
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
}

pub fn read(path: &Path, text: &str, mode: &Mode) -> Result<File, BoxError> {
    let mut entries = personal::reader().parse_file(path, text)?;
    let own_files = Arc::new(own_files(&entries, mode)?);
    entries.retain(|entry| !entry.is_disabled());
    let mut file = File::new();
    for entry in entries {
        secrets::hide_in_log(&entry);
        let name = plain_name(entry.name());
        let mut wanted = Wanted::of(&name, entry, mode, own_files.clone());
        let fault = match file.get(&name) {
            _ if name.is_empty() => Some("its name needs a letter from a to z, or a digit".into()),
            Some(other) => {
                Some(format!("it would be served as {name}, as {} is", Quoted(other.entry.name())))
            }
            None => None,
        };
        if let Some(fault) = fault {
            wanted.mistake =
                Some(Mistake::UnclearRule(format!("{}: {fault}", wanted.entry.place())));
        }
        file.insert(name, wanted);
    }
    Ok(file)
}

fn own_files(entries: &[ServerEntry], mode: &Mode) -> Result<OwnFiles, BoxError> {
    let Some(flags) = &mode.serve else { return Ok(OwnFiles::default()) };
    let mut own_files = OwnFiles::of(flags)?;
    for path in entries.iter().filter_map(ServerEntry::env_file) {
        own_files.add_file(path, "an envFile");
    }
    if let Ok(home) = personal::any_home() {
        own_files.add_home(&home);
    }
    Ok(own_files)
}

impl Wanted {
    fn of(name: &str, entry: ServerEntry, mode: &Mode, own_files: Arc<OwnFiles>) -> Self {
        let mut wanted = Self {
            entry,
            filter: Filter::default(),
            access: Access::default(),
            options: Options::default(),
            secrets: EntrySecrets::default(),
            own_files,
            mistake: None,
        };
        wanted.mistake = match wanted.read_rules(name, mode) {
            Ok(()) => wanted.other_mistake(mode),
            Err(error) => Some(Mistake::UnclearRule(error.to_string())),
        };
        wanted
    }

    fn read_rules(&mut self, name: &str, mode: &Mode) -> Result<(), BoxError> {
        let entry = &self.entry;
        let placed = |cause: String| format!("{}: {cause}", entry.place());
        members::check_names(entry, mode.is_guarded()).map_err(placed)?;
        if mode.serve.is_some() {
            for member in members::unknown(entry) {
                tracing::warn!("{}", placed(format!("{} means nothing here", Quoted(member))));
            }
            self.access = members::access(entry)?;
            check_access(&self.access, mode).map_err(placed)?;
        }
        self.filter = members::filter(entry, name)?;
        self.options = members::options(entry)?;
        if entry.error().is_none() {
            self.secrets =
                EntrySecrets::of(entry, self.options.secrets.as_deref()).map_err(placed)?;
        }
        Ok(())
    }

    fn other_mistake(&self, mode: &Mode) -> Option<Mistake> {
        let entry = &self.entry;
        if let Some(error) = entry.error() {
            return Some(Mistake::BadEntry(error.to_string()));
        }
        if let Err(cause) = personal::check(entry, mode.callers.is_some()) {
            return Some(Mistake::BadEntry(format!("{}: {cause}", entry.place())));
        }
        let cause = self.own_files.check(entry).err()?;
        Some(Mistake::ExposedFolder(format!("{}: {cause}", entry.place())))
    }
}

fn check_access(access: &Access, mode: &Mode) -> Result<(), String> {
    let has_issuer = mode.callers.as_ref().is_some_and(|callers| callers.has_issuer);
    match access.rule_for_an_issuer() {
        Some(rule) if !has_issuer => Err(format!("it has {rule}, which need --issuer")),
        _ if !access.is_open() && mode.callers.is_none() => {
            Err("it has tokens, which need --token-file or --issuer".into())
        }
        _ => Ok(()),
    }
}
