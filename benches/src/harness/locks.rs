//! The time for which a process's workers sleep on a lock, by looking at them from outside.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};

use super::process::read_of_thread;

const INTERVAL: Duration = Duration::from_micros(500);

/// The output of `work`, and the sum of those times meanwhile, for the process with this `/proc` folder.
pub async fn waited<T>(process: &Path, work: impl Future<Output = T>) -> Result<(T, Duration)> {
    let mut workers: Vec<PathBuf> = Vec::new();
    for thread in fs::read_dir(process.join("task"))? {
        let folder = thread?.path();
        if read_of_thread(&folder, "comm")?.is_some_and(|name| name.starts_with("tokio")) {
            workers.push(folder);
        }
    }
    let (running, stopped) = mpsc::channel::<()>();
    let looking = thread::spawn(move || {
        let (began, mut looks, mut found) = (Instant::now(), 0_u32, 0);
        while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
            looks += 1;
            for worker in &workers {
                found += u32::from(
                    read_of_thread(worker, "syscall")?.as_deref().is_some_and(is_waiting),
                );
            }
        }
        anyhow::Ok(began.elapsed() * found / looks.max(1))
    });
    let output = work.await;
    drop(running);
    Ok((output, looking.join().map_err(|_| anyhow!("the look at locks has panicked"))??))
}

/// The mutexes of Rust and of glibc sleep in `futex` while their word is 2. An idle worker waits for
/// another value, or in `epoll`.
fn is_waiting(system_call: &str) -> bool {
    let mut words = system_call.split(' ');
    words.next().is_some_and(|number| number.parse() == Ok(libc::SYS_futex))
        && words.nth(2) == Some("0x2")
}

#[tokio::test]
async fn a_worker_that_sleeps_on_a_mutex_is_told_from_an_idle_one() {
    static LOCK: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let look = async || waited("/proc/self".as_ref(), tokio::time::sleep(INTERVAL * 40)).await;
    let (go, idle) = mpsc::channel::<()>();
    let (has_started, started) = mpsc::channel();
    let worker = thread::Builder::new().name("tokio-like".into()).spawn(move || {
        has_started.send(()).unwrap();
        idle.recv().unwrap();
        drop(LOCK.lock());
    });
    started.recv().unwrap();
    assert_eq!(look().await.unwrap().1, Duration::ZERO);
    let held = Box::new(LOCK.lock());
    go.send(()).unwrap();
    while look().await.unwrap().1.is_zero() {}
    // A worker may end while it is looked at.
    let ending = async {
        drop(held);
        worker.unwrap().join().unwrap();
        tokio::time::sleep(INTERVAL * 40).await;
    };
    waited("/proc/self".as_ref(), ending).await.unwrap();
}
