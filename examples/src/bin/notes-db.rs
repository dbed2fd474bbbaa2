//! Notes in an SQLite database: shared state, structured output, a resource template, and a
//! confirmation before deleting.
//!
//! ```sh
//! cargo run -p mcp-examples --features sqlite --bin notes-db -- --db notes.db --port 8000
//! ```

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
};

use clap::Parser;
use mcp_transports::{
    BoxError, Context, Json, Options, Serve, Server,
    ask::{Answer, Form},
    protocol::ResourceTemplate,
};
use rusqlite::{Connection, OptionalExtension};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Serve notes from an SQLite database over MCP.
#[derive(Parser)]
struct Flags {
    /// The database file, which is created if it is missing.
    #[arg(long)]
    db: PathBuf,
    #[command(flatten)]
    options: Options,
}

type Db = Arc<Mutex<Connection>>;

#[derive(Deserialize, JsonSchema)]
struct NewNote {
    /// A title that no other note has.
    title: String,
    body: String,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct NoteId {
    id: i64,
}

#[derive(Deserialize, JsonSchema)]
struct Confirm {
    /// Delete it for good?
    delete: bool,
}

/// SQLite blocks, so it must stay off the threads that serve other calls.
async fn with_db<T: Send + 'static>(
    cx: &Context,
    work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
) -> Result<T, BoxError> {
    let db = Arc::clone(cx.state::<Db>()?);
    Ok(tokio::task::spawn_blocking(move || work(&db.lock().unwrap())).await??)
}

async fn add(cx: Context, NewNote { title, body }: NewNote) -> Result<Json<NoteId>, BoxError> {
    let sql = "INSERT INTO notes (title, body) VALUES (?, ?) ON CONFLICT DO NOTHING RETURNING id";
    let id = with_db(&cx, move |db| db.query_row(sql, [title, body], |row| row.get(0)).optional())
        .await?;
    Ok(Json(NoteId { id: id.ok_or("another note has that title")? }))
}

async fn read(cx: Context, NoteId { id }: NoteId) -> Result<Option<String>, BoxError> {
    let sql = "SELECT title || ': ' || body FROM notes WHERE id = ?";
    with_db(&cx, move |db| db.query_row(sql, [id], |row| row.get(0)).optional()).await
}

async fn delete(cx: Context, NoteId { id }: NoteId) -> Result<String, BoxError> {
    let note =
        read(cx.clone(), NoteId { id }).await?.ok_or_else(|| format!("there is no note {id}"))?;
    let Answer::Accepted(Confirm { delete: true }) =
        cx.ask("confirm", Form::new(format!("Delete \"{note}\"?"))).await?
    else {
        return Ok(format!("Kept note {id}."));
    };
    with_db(&cx, move |db| db.execute("DELETE FROM notes WHERE id = ?", [id])).await?;
    Ok(format!("Deleted note {id}."))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let flags = Flags::parse();
    let db = Connection::open(&flags.db)?;
    // AUTOINCREMENT never reuses an id, so a replayed confirmation cannot delete a newer note.
    db.execute_batch(
        "CREATE TABLE IF NOT EXISTS notes (id INTEGER PRIMARY KEY AUTOINCREMENT, title TEXT UNIQUE, body TEXT)",
    )?;
    let server = Server::new("notes-db", "1.0.0")
        .state(Db::new(Mutex::new(db)))
        .tool("add", "Add a note, which can then be read at notes://notes/{id}", add)
        .tool("delete", "Delete a note, if the user agrees", delete)
        .resource_template(ResourceTemplate::new("notes://notes/{id}", "notes"), read);
    Ok(Serve::new(server).options(flags.options).run().await?)
}
