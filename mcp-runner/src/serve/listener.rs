//! Opening the listening socket, and closing it with no connection lost.

use mcp_core::{Error, ErrorKind};
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};

use super::options::Address;

const BACKLOG: u32 = 4096;

pub(super) async fn bind(Address { host, port, .. }: &Address) -> Result<TcpListener, Error> {
    let name = host.value.trim_start_matches('[').trim_end_matches(']');
    let found = lookup_host((name, *port)).await.map_err(|error| host.bad(error))?;
    // `localhost` is both kinds, and more clients reach the IPv4 one.
    let address = found
        .min_by_key(|address| address.is_ipv6())
        .ok_or_else(|| host.bad("it has no address"))?;
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // On Windows this would let another program take the port.
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    listen().map_err(|error| {
        let message = format!(
            "Cannot listen on {address}: {error}; check --port (MCP_PORT) and --host (MCP_HOST)"
        );
        Error::new(ErrorKind::Io, message)
    })
}

/// Why a connection could not be accepted.
pub(super) fn explain(error: &std::io::Error) -> String {
    #[cfg(unix)]
    if rustix::io::Errno::from_io_error(error) == Some(rustix::io::Errno::MFILE)
        && let Some(limit) = rustix::process::getrlimit(rustix::process::Resource::Nofile).current
    {
        return format!(
            "the limit of {limit} open files is reached; raise it with ulimit -n, or LimitNOFILE \
             under systemd"
        );
    }
    error.to_string()
}

/// Returns the connections that the system has accepted for us, which would be reset with their
/// requests. A proxy cannot tell those from calls that ran, so it could not try another replica.
pub(super) async fn close(listener: TcpListener) -> Vec<TcpStream> {
    #[cfg(target_os = "linux")]
    stop_handshakes(&listener).await;
    // The system is asked directly, since the runtime hears of a connection only later.
    let Ok(listener) = listener.into_std() else { return Vec::new() };
    let queued = listener.incoming().take(BACKLOG as usize).map_while(Result::ok);
    queued
        .flat_map(|stream| stream.set_nonblocking(true).and_then(|()| TcpStream::from_std(stream)))
        .collect()
}

/// Drops each new SYN, so that no connection is made between the last `accept` and the close. Its
/// sender tries again after a second, and is refused.
#[cfg(target_os = "linux")]
async fn stop_handshakes(listener: &TcpListener) {
    use socket2::{SockFilter, SockRef};

    let filter = [
        SockFilter::new(0x30, 0, 0, 13),       // load the TCP flags
        SockFilter::new(0x45, 0, 1, 0x02),     // if SYN is set,
        SockFilter::new(0x06, 0, 0, 0),        // drop the packet,
        SockFilter::new(0x06, 0, 0, u32::MAX), // or else keep it
    ];
    match SockRef::from(listener).attach_filter(&filter) {
        // For the handshakes that are under way, which take one round trip to a proxy.
        Ok(()) => tokio::time::sleep(std::time::Duration::from_millis(20)).await,
        Err(error) => tracing::debug!("cannot hold off new connections: {error}"),
    }
}
