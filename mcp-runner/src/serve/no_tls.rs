//! What stands for TLS in a program that is built without it. Asking for TLS there stops start-up.

use std::{io, time::Duration};

use mcp_core::Error;
use tokio::net::TcpStream;

use super::{options::TlsFiles, stream::Stream};

/// Has no values, so no connection ever reaches [`Tls::accept`].
pub(super) enum Tls {}

impl Tls {
    /// Always fails, since going on would serve in the clear what was meant to be secret.
    pub(super) fn new(TlsFiles { certificate, key: _key }: TlsFiles) -> Result<Self, Error> {
        Err(certificate.bad("this program was built without the tls feature of mcp-transports"))
    }

    pub(super) async fn accept(&self, _: TcpStream, _: Duration) -> io::Result<Stream> {
        match *self {}
    }
}
