//! The methods of [`Client`] for the Skills extension.
//!
//! A server is asked only what it has declared, and a file is fetched only when its reader asks for it.

use mcp_core::{
    Error, Method, RawJson,
    exchange::Quoted,
    lists::{self, Pager},
    protocol::{
        GetSkillResult, ListResourcesResult, ReadDirectoryParams, Resource, ResourceParams, Skill,
    },
    skills,
    wire::uri,
};

use super::Client;
#[cfg(feature = "skills")]
use crate::skill_file::{SkillFile, SkillMismatch, WantedFile};
use crate::{lists::LIMITS, result};

/// # Skills
impl Client {
    /// The entries of the server's skills, and none of their files. A server without the extension has none, and one
    /// with it may have more than it lists. An entry that no host may load is logged and left out.
    ///
    /// ```
    /// # async fn run(client: mcp_transports::Client) -> Result<(), mcp_transports::Error> {
    /// for skill in client.list_skills().await? {
    ///     println!("{} has {} files", skill.uri, skill.files().len());
    /// }
    /// # Ok(())
    /// # }
    /// ```
    #[doc(alias = "skills/list")]
    pub async fn list_skills(&self) -> Result<Vec<Skill>, Error> {
        if !self.server().capabilities.has_skills() {
            return Ok(Vec::new());
        }
        let mut valid = Vec::new();
        for skill in self.inner.lists.get(&lists::SKILLS).await? {
            match check_entry(&skill) {
                Ok(()) => valid.push(skill),
                Err(error) => tracing::warn!("skipped one of the skills: {error}"),
            }
        }
        Ok(valid)
    }

    /// The entry of the skill whose `SKILL.md` is at `uri`, as it is now, whether or not the server lists it. It fails
    /// if the server has no such skill, or answers with another skill or an invalid entry.
    ///
    /// ```
    /// # async fn run(client: mcp_transports::Client) -> Result<(), mcp_transports::Error> {
    /// let skill = client.get_skill("skill://refunds/SKILL.md").await?;
    /// assert_eq!(skill.frontmatter.name(), "refunds");
    /// # Ok(())
    /// # }
    /// ```
    #[doc(alias = "skills/get")]
    pub async fn get_skill(&self, uri: &str) -> Result<Skill, Error> {
        if !self.server().capabilities.has_skills() {
            return Err(Error::method_not_found(&Method::SKILLS_GET));
        }
        let GetSkillResult { skill, .. } =
            self.request(Method::SKILLS_GET, ResourceParams::new(uri)).await?;
        if uri::normal(&skill.uri) != uri::normal(uri) {
            let message = format!("The server gave {} for {}", Quoted(&skill.uri), Quoted(uri));
            return Err(Error::other(message));
        }
        check_entry(&skill)?;
        Ok(skill)
    }

    /// The files and directories that lie directly in a directory now. It fails unless the server has declared
    /// `directoryRead`. A file that shows here but not in a skill's entry is no part of that skill.
    ///
    /// ```
    /// # async fn run(client: mcp_transports::Client) -> Result<(), mcp_transports::Error> {
    /// for child in client.read_directory("skill://refunds/templates").await? {
    ///     println!("{}", child.name);
    /// }
    /// # Ok(())
    /// # }
    /// ```
    #[doc(alias = "resources/directory/read")]
    pub async fn read_directory(&self, uri: &str) -> Result<Vec<Resource>, Error> {
        let method = Method::DIRECTORY_READ;
        if !self.server().capabilities.reads_directories() {
            return Err(Error::method_not_found(&method));
        }
        let mut pager = Pager::new(method.clone(), self.protocol_version().is_modern(), LIMITS);
        let mut params = ReadDirectoryParams::new(uri);
        let mut children = Vec::new();
        loop {
            let json: RawJson = self.request(method.clone(), &params).await?;
            let page: ListResourcesResult = result::read(&method, &json)?;
            children.extend(page.resources);
            params.cursor = pager.next(json.as_str().len(), page.next_cursor)?;
            if params.cursor.is_none() {
                return Ok(children);
            }
        }
    }

    /// Reads the `SKILL.md` of `skill`. It fails with a [`SkillMismatch`] unless the file has the size, the digest and
    /// the front matter that the entry lists.
    ///
    /// ```
    /// # async fn run(client: mcp_transports::Client) -> Result<(), mcp_transports::Error> {
    /// let skill = client.get_skill("skill://refunds/SKILL.md").await?;
    /// let instructions = client.read_skill(&skill).await?;
    /// println!("{}", instructions.text().unwrap_or_default());
    /// # Ok(())
    /// # }
    /// ```
    #[cfg(feature = "skills")]
    pub async fn read_skill(&self, skill: &Skill) -> Result<SkillFile, Error> {
        self.read_skill_file(skill, skills::SKILL_MD).await
    }

    /// Reads a file of `skill`, which `reference` names by its path within the skill or by its URI. It fails with a
    /// [`SkillMismatch`] if the entry does not list the file, or lists another size or digest.
    ///
    /// ```
    /// # async fn run(client: mcp_transports::Client) -> Result<(), mcp_transports::Error> {
    /// let skill = client.get_skill("skill://refunds/SKILL.md").await?;
    /// let logo = client.read_skill_file(&skill, "assets/logo.png").await?;
    /// println!("{} bytes", logo.bytes.len());
    /// # Ok(())
    /// # }
    /// ```
    #[cfg(feature = "skills")]
    pub async fn read_skill_file(
        &self,
        skill: &Skill,
        reference: &str,
    ) -> Result<SkillFile, Error> {
        check_entry(skill)?;
        let wanted = WantedFile::new(skill, reference)?;
        let outcome = wanted.check(self.read_resource(&wanted.uri).await?);
        // A copy that was kept may be older than the entry.
        let is_mismatch =
            outcome.as_ref().is_err_and(|error| error.find::<SkillMismatch>().is_some());
        if is_mismatch && self.inner.config.caches {
            self.inner.cache.forget(&mcp_core::Change::Resource(wanted.uri.as_str().into()));
            return wanted.check(self.read_resource(&wanted.uri).await?);
        }
        outcome
    }
}

fn check_entry(skill: &Skill) -> Result<(), Error> {
    skills::check_entry(skill).map_err(|cause| {
        Error::other(format!("The entry of the skill {} is invalid: {cause}", Quoted(&skill.uri)))
    })
}
