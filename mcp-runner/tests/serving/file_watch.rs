//! Following the edits to files.

use std::{fs, io::ErrorKind, path::PathBuf, time::Duration};

use mcp_runner::FileWatch;
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

/// A file that holds `first`, and a watch on it.
struct Watched {
    folder: TempDir,
    path: PathBuf,
    watch: FileWatch,
}

impl Watched {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        fs::write(&path, "first").unwrap();
        let mut watch = FileWatch::new();
        assert_eq!(watch.add(&path).unwrap(), b"first");
        Self { folder, path, watch }
    }

    async fn is_edited(&mut self) -> bool {
        timeout(Duration::from_secs(10), self.watch.edited()).await.is_ok()
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_that_is_written_in_steps_is_reported_once_and_whole() {
    let Watched { folder: _folder, path, mut watch } = Watched::new();
    let write_in_steps = async {
        for step in ["s", "se", "sec", "seco", "secon", "second"] {
            fs::write(&path, step).unwrap();
            sleep(Duration::from_millis(330)).await;
        }
    };
    tokio::join!(watch.edited(), write_in_steps);
    assert_eq!(watch.contents(&path).unwrap(), b"second");
    assert!(timeout(Duration::from_secs(10), watch.edited()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_touch_a_removal_and_a_return_are_edits() {
    let mut file = Watched::new();
    assert!(!file.is_edited().await);
    let opened = fs::File::options().append(true).open(&file.path).unwrap();
    opened.set_modified(std::time::UNIX_EPOCH + Duration::from_secs(1_000_000_000)).unwrap();
    drop(opened);
    assert!(file.is_edited().await);

    fs::remove_file(&file.path).unwrap();
    assert!(file.is_edited().await);
    assert_eq!(file.watch.contents(&file.path).unwrap_err().kind(), ErrorKind::NotFound);

    fs::write(&file.path, "back").unwrap();
    assert!(file.is_edited().await);
    assert_eq!(file.watch.contents(&file.path).unwrap(), b"back");
}

#[tokio::test(start_paused = true)]
async fn an_edit_outlives_a_wait_that_is_given_up() {
    let mut file = Watched::new();
    fs::write(&file.path, "second").unwrap();
    assert!(timeout(Duration::from_millis(500), file.watch.edited()).await.is_err());
    assert_eq!(file.watch.contents(&file.path).unwrap(), b"first");
    assert!(file.is_edited().await);
}

#[tokio::test(start_paused = true)]
async fn another_file_counts_for_as_long_as_it_is_followed() {
    let mut file = Watched::new();
    let other = file.folder.path().join("other");
    file.watch.also_follow(vec![other.clone()]);
    fs::write(&other, "new").unwrap();
    // Naming the same files again must not hide an edit.
    file.watch.also_follow(vec![other.clone()]);
    assert!(file.is_edited().await);

    file.watch.also_follow(Vec::new());
    fs::write(&other, "newer").unwrap();
    assert!(!file.is_edited().await);
}

#[cfg(unix)]
#[tokio::test(start_paused = true)]
async fn a_pipe_is_read_once() {
    use std::{io::Write, os::fd::AsRawFd};

    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(b"once").unwrap();
    drop(writer);
    let path = PathBuf::from(format!("/dev/fd/{}", reader.as_raw_fd()));
    let mut watch = FileWatch::new();
    assert_eq!(watch.add(&path).unwrap(), b"once");
    assert_eq!(watch.add(&path).unwrap(), b"once");
    assert!(timeout(Duration::from_secs(10), watch.edited()).await.is_err());
}
