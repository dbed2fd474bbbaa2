//! The task that looks after one connection: it passes on what belongs to no call, and closes the connection.
//!
//! A session and its connection end together. The connection's vacancy is given back only once it has closed.

use std::{future::pending, sync::Arc, time::Duration};

use futures::{StreamExt, future::OptionFuture, stream::BoxStream};
use mcp_core::{Caller, Change, Context, Session};
use tokio::{sync::OwnedSemaphorePermit, time::sleep};
use tracing::Span;

use super::table::Table;
use crate::relay::{
    closing::Closing,
    connection::Connection,
    mailbox::{Mail, Message},
};

/// How long a connection that has no session may be idle, unless the user says otherwise.
const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(600);
/// The shortest wait between two looks at whether a connection is idle.
const MIN_IDLE_WAIT: Duration = Duration::from_millis(10);
/// How many pauses the calls on a lost connection are given to report that, before their session ends.
const MAX_REPORT_PAUSES: u32 = 50;
const REPORT_PAUSE: Duration = Duration::from_millis(100);

/// What a connection has to pass on that belongs to no call.
pub(super) struct BetweenCalls {
    pub(super) session_mail: Option<SessionMail>,
    /// What may have changed while the connection was down.
    pub(super) missed_changes: Option<BoxStream<'static, Change>>,
}

/// What the server sends a session between its calls.
pub(super) struct SessionMail {
    pub(super) mail: Mail,
    /// The call that has opened the connection. It decides which resources the session may hear of.
    pub(super) opener: Context,
}

/// Looks after one connection.
pub(super) struct Supervisor {
    pub(super) connection: Arc<Connection>,
    pub(super) table: Arc<Table>,
    /// The connection's place under the relay's limit.
    pub(super) vacancy: OwnedSemaphorePermit,
    /// See `Relay::idle_timeout`.
    pub(super) idle_timeout: Option<Duration>,
    pub(super) closing: Closing,
    pub(super) span: Span,
}

/// Why a connection ends.
#[derive(PartialEq)]
enum Ending {
    /// The relay, the caller or its session has no more use for it.
    Unwanted,
    /// It has broken, and is not made anew.
    Lost,
}

impl Supervisor {
    /// Passes on what belongs to no call until the connection is to end, and then closes it.
    pub(super) async fn run(self, between_calls: BetweenCalls) {
        let connection = &self.connection;
        let ending = self.serve(between_calls).await;
        connection.stop.cancel();
        if ending == Ending::Lost {
            tracing::warn!(parent: &self.span, "a session is ended, because its connection to the server was lost");
            self.let_calls_report_the_loss().await;
        }
        // The state that the server kept for the session is gone, which its host must be able to see.
        if let Some(session) = connection.inbound.session()
            && !self.closing.has_begun()
        {
            let _ = session.close().await;
        }
        connection.tasks.give_up_all(&connection.client);
        let _ = connection.client.close().await;
        self.table.remove(connection, self.vacancy);
    }

    async fn serve(&self, between_calls: BetweenCalls) -> Ending {
        let connection = &self.connection;
        let revoked = OptionFuture::from(connection.caller.as_ref().map(Caller::revoked));
        tokio::select! {
            () = connection.stop.cancelled() => Ending::Unwanted,
            Some(()) = revoked => Ending::Unwanted,
            () = self.serve_session(between_calls.session_mail) => Ending::Unwanted,
            () = connection.client.disconnected(), if !connection.reconnects => Ending::Lost,
            () = self.tell_of_missed(between_calls.missed_changes) => Ending::Unwanted,
            () = self.stop_when_idle() => Ending::Unwanted,
        }
    }

    /// Returns when the connection's session has ended or cannot be reached. With no session it never returns.
    async fn serve_session(&self, mail: Option<SessionMail>) {
        let (Some(session), Some(mail)) = (self.connection.inbound.session(), mail) else {
            return pending().await;
        };
        tokio::select! {
            () = mail.deliver_to(session) => {}
            _ = session.closed() => {}
        }
    }

    /// Tells the followers of each change that may have been missed. It never returns.
    async fn tell_of_missed(&self, changes: Option<BoxStream<'static, Change>>) {
        if let Some(mut changes) = changes {
            while let Some(change) = changes.next().await {
                self.connection.followers.tell(&change);
            }
        }
        pending().await
    }

    /// Cancels the connection's `stop` token once it has been idle for too long. It never returns.
    async fn stop_when_idle(&self) {
        let timeout = match self.idle_timeout {
            Some(timeout) => timeout,
            None if self.connection.inbound.session().is_none() => DEFAULT_IDLE_TIMEOUT,
            None => return pending().await,
        };
        loop {
            let time_left = self.table.stop_if_idle(&self.connection, timeout);
            sleep(time_left.max(MIN_IDLE_WAIT)).await;
        }
    }

    /// Waits until the calls have ended, and one pause longer for their errors to be sent.
    async fn let_calls_report_the_loss(&self) {
        for _ in 0..MAX_REPORT_PAUSES {
            let had_calls = self.table.has_calls(&self.connection);
            sleep(REPORT_PAUSE).await;
            if !had_calls {
                return;
            }
        }
    }
}

impl SessionMail {
    /// Sends the mail to `session`, until that fails.
    async fn deliver_to(mut self, session: &Arc<dyn Session>) {
        // The host expects none of it during the handshake.
        session.initialized().await;
        loop {
            match self.mail.next().await {
                Message::Notification(notification) => {
                    if self.opener.may_forward(&notification).await
                        && session.notify(notification).await.is_err()
                    {
                        return;
                    }
                }
                Message::Flush(marker) => _ = marker.send(()),
                Message::Question(_) => {}
            }
        }
    }
}
