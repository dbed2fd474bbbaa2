//! The Skills extension: the entry that describes a skill, and the requests for entries and directories.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

use super::{
    JsonObject,
    discovery::ServerCapabilities,
    hints::cache_time,
    layout::{HasLayout, Layout},
    list::CacheScope,
    object::object,
};

/// What a skill whose files are generated has in place of their list.
const DYNAMIC: &str = "dynamic";

object! {
    /// The entry of an [Agent Skill](https://agentskills.io): a folder of instructions, whose files are resources.
    ///
    /// ```
    /// # async fn run(client: mcp_transports::Client) -> Result<(), mcp_transports::Error> {
    /// for skill in client.list_skills().await? {
    ///     println!("{}: {}", skill.frontmatter.name(), skill.frontmatter.description());
    /// }
    /// # Ok(())
    /// # }
    /// ```
    struct Skill {
        /// The URI of its `SKILL.md`, which identifies it within its server.
        uri: String = "uri",
        /// The fields at the top of its `SKILL.md`.
        frontmatter: Frontmatter = "frontmatter",
        /// Its files.
        resources: SkillResources = "resources",
    } optional {
        /// Metadata.
        meta: JsonObject = "_meta",
    }

    /// One file of a skill.
    struct SkillResource {
        /// Its URI.
        uri: String = "uri",
        /// `sha256:` and the hash of its bytes, in lowercase hexadecimal.
        digest: String = "digest",
        /// Its size in bytes.
        size: i64 = "size",
    } optional {}

    /// The result of `skills/list`.
    struct ListSkillsResult {
        /// One page of skills.
        skills: Vec<Skill> = "skills" or "[]",
    } optional {
        /// Where the next page starts.
        next_cursor: String = "nextCursor",
        /// For how many milliseconds it may be cached.
        ttl_ms: i64 = "ttlMs" => cache_time,
        /// Who may be served from that cache.
        cache_scope: CacheScope = "cacheScope",
    }

    /// The result of `skills/get`, whose params are [`ResourceParams`](super::ResourceParams).
    struct GetSkillResult {
        /// The skill.
        skill: Skill = "skill",
    } optional {
        /// For how many milliseconds it may be cached.
        ttl_ms: i64 = "ttlMs" => cache_time,
        /// Who may be served from that cache.
        cache_scope: CacheScope = "cacheScope",
    }

    /// The params of `resources/directory/read`, whose result is a [`ListResourcesResult`](super::ListResourcesResult).
    struct ReadDirectoryParams {
        /// The directory, with no slash at its end.
        uri: String = "uri",
    } optional {
        /// The `next_cursor` of the page before.
        cursor: String = "cursor",
    }
}

impl Skill {
    /// The name of the extension.
    pub const EXTENSION: &str = "io.modelcontextprotocol/skills";

    /// The files that the entry lists. A [dynamic](SkillResources::Dynamic) skill lists none.
    pub fn files(&self) -> &[SkillResource] {
        match &self.resources {
            SkillResources::Files(files) => files,
            SkillResources::Dynamic => &[],
        }
    }
}

/// What an entry says about the files of its skill.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum SkillResources {
    /// All the files, with the `SKILL.md` among them.
    Files(Vec<SkillResource>),
    /// The files are generated, and so have no digests.
    Dynamic,
}

impl HasLayout for SkillResources {
    const LAYOUT: Layout = Layout::Any;
}

impl Serialize for SkillResources {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Files(files) => files.serialize(serializer),
            Self::Dynamic => serializer.serialize_str(DYNAMIC),
        }
    }
}

impl<'de> Deserialize<'de> for SkillResources {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SkillResourcesReader)
    }
}

struct SkillResourcesReader;

impl<'de> de::Visitor<'de> for SkillResourcesReader {
    type Value = SkillResources;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a list of files, or {DYNAMIC:?}")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<SkillResources, E> {
        if text != DYNAMIC {
            return Err(E::invalid_value(de::Unexpected::Other("another text"), &self));
        }
        Ok(SkillResources::Dynamic)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, files: A) -> Result<SkillResources, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(files)).map(SkillResources::Files)
    }
}

/// The fields at the top of a `SKILL.md`, as their author wrote them. It always has a `name` and a `description`.
///
/// ```
/// use mcp_transports::protocol::Frontmatter;
///
/// let fields = serde_json::json!({"name": "refunds", "description": "Pay a customer back", "license": "MIT"});
/// let frontmatter: Frontmatter = serde_json::from_value(fields)?;
/// assert_eq!(frontmatter.name(), "refunds");
/// assert_eq!(frontmatter.fields()["license"], "MIT");
/// # Ok::<_, serde_json::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "JsonObject")]
pub struct Frontmatter(JsonObject);

impl Frontmatter {
    /// The skill's name, which is that of its folder. Two skills may have one name.
    pub fn name(&self) -> &str {
        self.0["name"].as_str().unwrap_or_default()
    }

    /// What the skill does, and when to use it.
    pub fn description(&self) -> &str {
        self.0["description"].as_str().unwrap_or_default()
    }

    /// All fields, with the name and the description among them.
    pub fn fields(&self) -> &JsonObject {
        &self.0
    }
}

impl TryFrom<JsonObject> for Frontmatter {
    type Error = String;

    fn try_from(fields: JsonObject) -> Result<Self, String> {
        for required in ["name", "description"] {
            match fields.get(required) {
                Some(Value::String(_)) => {}
                None | Some(Value::Null) => {
                    return Err(format!("the front matter has no {required}"));
                }
                Some(_) => return Err(format!("the {required} must be text; put it in quotes")),
            }
        }
        Ok(Self(fields))
    }
}

impl HasLayout for Frontmatter {
    const LAYOUT: Layout = Layout::Any;
}

impl ServerCapabilities {
    /// Whether the Skills extension is among them.
    pub fn has_skills(&self) -> bool {
        self.skills_settings().is_some()
    }

    /// Whether the server answers `resources/directory/read`.
    pub fn reads_directories(&self) -> bool {
        let setting = self.skills_settings().and_then(|settings| settings.get("directoryRead"));
        setting == Some(&Value::Bool(true))
    }

    /// Adds the Skills extension, with directory reads.
    #[must_use]
    pub fn with_skills(mut self) -> Self {
        let settings = JsonObject::from_iter([("directoryRead".into(), true.into())]);
        self.extensions.get_or_insert_default().insert(Skill::EXTENSION.into(), settings);
        self
    }

    fn skills_settings(&self) -> Option<&JsonObject> {
        self.extensions.as_ref()?.get(Skill::EXTENSION)
    }
}
