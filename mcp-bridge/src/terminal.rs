//! Writing for a person. A server's text must not be able to steer their terminal.

use std::io::{IsTerminal, Write};

use mcp_transports::LogWriter;

/// `text` with no control characters but line breaks and tabs.
pub fn harmless(text: &str) -> String {
    text.replace("\r\n", "\n")
        .replace(|sign: char| sign.is_control() && !"\n\t".contains(sign), "\u{fffd}")
}

/// Writes a line to stderr.
pub fn say(text: &str) {
    let _ = writeln!(LogWriter, "{}", harmless(text));
}

/// Writes a line to stdout, unchanged unless that is a terminal.
pub fn print(text: &str) {
    // A reader such as `head` may have gone.
    let _ = try_print(text);
}

/// [`print()`], for a command that must know whether the line was written.
pub fn try_print(text: &str) -> std::io::Result<()> {
    // What has been said comes first.
    let _ = LogWriter.flush();
    let mut stdout = std::io::stdout();
    let text = if stdout.is_terminal() { harmless(text) } else { text.into() };
    writeln!(stdout, "{text}")
}
