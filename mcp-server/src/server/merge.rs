//! The methods of [`Server`] that make one server a [part](crate::parts) of another.
//!
//! The server that takes the part in is the *whole*. The part's settings are copied once, at the merge. What the part
//! later adds, removes or announces still reaches the whole.

use std::sync::Arc;

use mcp_core::{Error, ErrorKind};

use super::{Server, Settings};
use crate::parts::Part;

/// # Servers made of servers
impl Server {
    /// Adds all that `part` has, so that each module of a program can build a server of its own.
    ///
    /// A name or URI that both have stops start-up. The part's functions find its state first, and then
    /// this server's. Its filters, middleware and timeouts hold for its own tools, within those of this
    /// server. What it adds, removes or announces later shows here too.
    ///
    /// ```
    /// use mcp_transports::Server;
    ///
    /// let orders = Server::new("orders", "1").tool("order", "Place an order", |_, ()| async { "placed" });
    /// let billing = Server::new("billing", "1").tool("refund", "Pay it back", |_, ()| async { "paid" });
    /// // It has the tools `order` and `billing__refund`.
    /// let shop = Server::new("shop", "1.0.0").merge(orders).nest("billing", billing);
    /// ```
    pub fn merge(self, part: Server) -> Self {
        self.add_part(None, &part)
    }

    /// [`Server::merge`], with the part's tools, prompts and event types named `PREFIX__NAME`. URIs stay as they are.
    pub fn nest(self, prefix: &str, part: Server) -> Self {
        self.add_part(Some(prefix), &part)
    }

    fn add_part(mut self, prefix: Option<&str>, server: &Server) -> Self {
        let part = Arc::new(server.as_part(prefix));
        let merged = self.settings_mut().merge(&server.settings, &part).map_err(|error| {
            let message = format!("{error}, in the merge of {:?}", part.server_name);
            Error::new(ErrorKind::Config, message)
        });
        self.keep_mistake(merged)
    }

    /// This server as a whole sees it.
    fn as_part(&self, prefix: Option<&str>) -> Part {
        let settings = &self.settings;
        Part {
            server_name: settings.info.name.clone(),
            prefix: prefix.map(str::to_owned),
            router: self.as_router(),
            errors: settings.errors.clone(),
            filters: settings.filters.clone(),
            tool_wrappers: settings.tools.wrappers().clone(),
            guard_count: settings.guard_count.clone(),
            parts: settings.parts.clone(),
        }
    }
}

impl Settings {
    /// Takes in `part`, whose settings are `theirs`. The two are linked only if nothing has clashed.
    fn merge(&mut self, theirs: &Self, part: &Arc<Part>) -> Result<(), Error> {
        if let Some(mistake) = &theirs.mistake {
            return Err(Error::other(mistake));
        }
        theirs.guard_count.check_knows_all(&part.server_name)?;
        if theirs.parts.includes(&self.parts) {
            return Err(Error::other("A server cannot be a part of itself"));
        }
        self.merge_instructions(theirs);
        self.merge_extensions(theirs)?;
        self.values.merge_needs(&theirs.values);
        self.resources.merge_computed(&theirs.resources, part);
        self.prompts.merge_computed(&theirs.prompts, part);
        self.completions.merge(&theirs.completions, part)?;
        self.methods.merge(&theirs.methods, part)?;
        self.notifications.merge(&theirs.notifications, part)?;
        self.copy_entries(theirs, part)?;
        self.follow(theirs, part);
        Ok(())
    }

    /// Adds the part's instructions as a paragraph after this server's own.
    fn merge_instructions(&mut self, theirs: &Self) {
        let Some(more) = &theirs.instructions else { return };
        self.instructions = match &self.instructions {
            Some(own) => Some(format!("{own}\n\n{more}")),
            None => Some(more.clone()),
        };
    }

    /// Declares the part's extensions. If both servers declare an extension, its settings must be the same.
    fn merge_extensions(&mut self, theirs: &Self) -> Result<(), Error> {
        for (id, settings) in theirs.declared.extensions.iter().flatten() {
            let extensions = self.declared.extensions.get_or_insert_default();
            let declared = extensions.entry(id.clone()).or_insert_with(|| settings.clone());
            if declared != settings {
                return Err(Error::other(format!("The extension {id:?} is declared in two ways")));
            }
        }
        Ok(())
    }

    /// Copies the entries that the part's lists have now.
    fn copy_entries(&self, theirs: &Self, part: &Arc<Part>) -> Result<(), Error> {
        self.resources.fixed().copy_from(theirs.resources.fixed(), part)?;
        self.resources.templates().copy_from(theirs.resources.templates(), part)?;
        self.prompts.registry().copy_from(theirs.prompts.registry(), part)?;
        self.events.registry().copy_from(theirs.events.registry(), part)?;
        // Tools come last, since after start-up the page that one links to must be there already.
        self.tools.registry().copy_from(theirs.tools.registry(), part)
    }

    /// Keeps the part alive, and has what it adds, removes and announces from now on show here too.
    fn follow(&self, theirs: &Self, part: &Arc<Part>) {
        self.tools.registry().follow(theirs.tools.registry(), part);
        self.prompts.registry().follow(theirs.prompts.registry(), part);
        self.resources.fixed().follow(theirs.resources.fixed(), part);
        self.resources.templates().follow(theirs.resources.templates(), part);
        self.events.registry().follow(theirs.events.registry(), part);
        self.changes.follow(&theirs.changes, part);
        self.parts.add(part.clone());
    }
}
