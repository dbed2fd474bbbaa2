//! Noticing that a file has been edited.

use std::{
    io,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

const INTERVAL: Duration = Duration::from_millis(400);

/// A file is read again and again, since that also works through a link that is swapped, and on any file system.
pub struct Edits {
    /// The file, and then those that it refers to.
    paths: Vec<PathBuf>,
    taken: Vec<Look>,
}

/// With the time, so that `touch` has it read again.
type Look = Result<(Vec<u8>, SystemTime), io::ErrorKind>;

fn look(path: &Path) -> Look {
    let metadata = std::fs::metadata(path).map_err(|error| error.kind())?;
    if !metadata.is_file() {
        return Err(io::ErrorKind::InvalidInput);
    }
    let bytes = std::fs::read(path).map_err(|error| error.kind())?;
    Ok((bytes, metadata.modified().unwrap_or(SystemTime::UNIX_EPOCH)))
}

impl Edits {
    /// Reads the file for the first time. One that can be read only once, such as a pipe, then has no edits.
    pub fn begin(path: &Path) -> Result<(Self, Vec<u8>), String> {
        let first = look(path);
        if let Ok((bytes, _)) = first.clone() {
            return Ok((Self { paths: vec![path.into()], taken: vec![first] }, bytes));
        }
        let bytes = std::fs::read(path)
            .map_err(|error| format!("Cannot read {}: {error}", path.display()))?;
        Ok((Self { paths: Vec::new(), taken: Vec::new() }, bytes))
    }

    /// Takes an edit to one of `others` for an edit to the file.
    pub fn also_follow(&mut self, others: Vec<PathBuf>) {
        if self.paths.is_empty() || self.paths[1..] == others {
            return;
        }
        self.paths.truncate(1);
        self.taken.truncate(1);
        self.taken.extend(others.iter().map(|path| look(path)));
        self.paths.extend(others);
    }

    /// Waits until the file has changed and then stayed so, since an editor may write it in steps.
    pub async fn next(&mut self) -> Result<Vec<u8>, String> {
        if self.paths.is_empty() {
            return std::future::pending().await;
        }
        let mut last = self.taken.clone();
        loop {
            tokio::time::sleep(INTERVAL).await;
            let now: Vec<_> = self.paths.iter().map(|path| look(path)).collect();
            if now != self.taken && have_same_bytes(&now, &last) {
                self.taken = now;
                break;
            }
            last = now;
        }
        match &self.taken[0] {
            Ok((bytes, _)) => Ok(bytes.clone()),
            Err(cause) => Err(format!("Cannot read {}: {cause}", self.paths[0].display())),
        }
    }
}

fn have_same_bytes(one: &[Look], other: &[Look]) -> bool {
    fn bytes(look: &Look) -> Option<&[u8]> {
        look.as_ref().ok().map(|(bytes, _)| bytes.as_slice())
    }
    one.iter().map(bytes).eq(other.iter().map(bytes))
}
