//! The methods of [`Server`] that add [skills](crate::skills), and the way from a request about skills to its answer.

use std::path::Path;

use bytes::Bytes;
use mcp_core::{BoxError, Context, Error, Method, Reply, Request};

use super::{Server, Settings};
use crate::skills::{CallersSkills, Files, publish, read_folder};

/// # Skills
impl Server {
    /// Serves the [Agent Skills](https://agentskills.io) in `folder`: each folder within it, at any depth, that has a
    /// `SKILL.md`. The file at `PATH` becomes the resource `skill://PATH`. If `folder` has a `SKILL.md` itself, that
    /// skill's name goes before each path.
    ///
    /// ```no_run
    /// let server = mcp_transports::Server::new("shop", "1.0.0").skills("skills");
    /// ```
    ///
    /// The files are read now and kept in memory, so an edit shows after a restart. Files and folders whose names begin
    /// with a dot are left out. A [filter](Server::filter_resources) that hides a `SKILL.md` hides its whole skill.
    ///
    /// Start-up stops, and names the file, for a `SKILL.md` that breaks the format, a link that leads out of its skill,
    /// or a skill with over 512 files or 16 MiB. It also stops if the folder has no skill, or its skills have over
    /// 20,000 files or 256 MiB in all.
    #[doc(alias("skills/list", "skills/get", "resources/directory/read"))]
    pub fn skills(mut self, folder: impl AsRef<Path>) -> Self {
        let folder = folder.as_ref();
        let added =
            read_folder(folder).and_then(|files| self.settings_mut().add_skills(files, folder));
        self.keep_mistake(added)
    }

    /// [`Server::skills`], for files that the program has in memory, each with its path.
    /// `include_skills!("skills")` gives those of a folder, which it embeds in the binary.
    ///
    /// ```
    /// let skill = "---\nname: refunds\ndescription: Pay a customer back\n---\nAsk for the order's number.\n";
    /// let server = mcp_transports::Server::new("shop", "1.0.0").embedded_skills([("refunds/SKILL.md", skill)]);
    /// # mcp_transports::Endpoint::new(server).unwrap();
    /// ```
    pub fn embedded_skills(
        mut self,
        files: impl IntoIterator<Item = (impl Into<String>, impl Into<Bytes>)>,
    ) -> Self {
        let files = files.into_iter().map(|(path, bytes)| (path.into(), bytes.into())).collect();
        let added = self.settings_mut().add_skills(files, Path::new("embedded"));
        self.keep_mistake(added)
    }
}

impl Settings {
    fn add_skills(&mut self, files: Files, origin: &Path) -> Result<(), Error> {
        self.declared = std::mem::take(&mut self.declared).with_skills();
        publish(files, origin, &self.resources)
    }

    /// Answers a request of the Skills extension.
    pub(super) async fn answer_about_skills(
        &self,
        request: &Request,
        cx: &Context,
    ) -> Result<Reply, BoxError> {
        let resources = self.resources.fixed();
        let skills = CallersSkills { resources, page_size: self.page_size, cx };
        let reply = match *request.method() {
            Method::SKILLS_LIST => skills.list(request).await?,
            Method::SKILLS_GET => skills.get(request).await?,
            _ => skills.read_directory(request).await?,
        };
        self.with_cache_hints(reply, resources.is_filtered())
    }
}
