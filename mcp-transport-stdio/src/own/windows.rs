//! Taking over the standard streams on Windows.

use std::{fs::File, io, os::windows::io::AsHandle};

use filedescriptor::{FileDescriptor, StdioDescriptor};

use super::{Reader, Writer, thread};

/// Keeps the real input and output for the session, and points the process's own at `NUL` and stderr.
pub(super) fn take() -> io::Result<(Reader, Writer)> {
    let input = File::from(io::stdin().as_handle().try_clone_to_owned()?);
    let output = File::from(io::stdout().as_handle().try_clone_to_owned()?);
    FileDescriptor::redirect_stdio(&File::open("NUL")?, StdioDescriptor::Stdin)
        .and_then(|_| FileDescriptor::redirect_stdio(&io::stderr(), StdioDescriptor::Stdout))
        .map_err(io::Error::other)?;
    Ok((thread::reader(input)?, thread::writer(output)))
}
