//! Streams that cannot be polled for readiness: terminals, files, and anything on Windows.

use std::{fs::File, io};

use futures::executor::block_on;
use tokio::io::AsyncWriteExt;

use super::{Reader, Writer};
use crate::framing::BUFFER;

/// Reads on a detached thread. A read in tokio's blocking pool would hold up the process's exit.
pub(super) fn reader(mut file: File) -> io::Result<Reader> {
    let (reader, writer) = tokio::io::duplex(BUFFER);
    // A failed read, as from a terminal that was closed, ends the input like its end does.
    let thread = std::thread::Builder::new().name("mcp-stdin".into());
    thread.spawn(move || io::copy(&mut file, &mut Blocking(writer)))?;
    Ok(Box::pin(reader))
}

pub(super) fn writer(file: File) -> Writer {
    Box::pin(tokio::fs::File::from_std(file))
}

/// Lets a plain thread write to an async stream.
struct Blocking(tokio::io::DuplexStream);

impl io::Write for Blocking {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        block_on(self.0.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
