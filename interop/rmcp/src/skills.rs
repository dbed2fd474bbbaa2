//! Skills on rmcp: a server for `../skills`, and a client that verifies all that a server has.

use std::sync::LazyLock;

use base64::{Engine, prelude::BASE64_STANDARD};
use rmcp::{
    ClientLifecycleMode, ClientServiceExt, ServerHandler,
    handler::server::skill_catalog::SkillCatalog, model::*, transport::TokioChildProcess,
};

use crate::{Context, Outcome, launch};

static CATALOG: LazyLock<SkillCatalog> =
    LazyLock::new(|| SkillCatalog::from_dir("../skills").expect("the skills are valid"));

#[derive(Clone)]
pub struct WithSkills;

impl ServerHandler for WithSkills {
    fn get_info(&self) -> ServerConfig {
        let resources = ServerCapabilities::builder().enable_resources();
        ServerConfig::new(resources.enable_skills_with_directory_read().build())
    }

    async fn list_skills(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Context,
    ) -> Outcome<ListSkillsResult> {
        Ok(CATALOG.list_skills())
    }

    async fn get_skill(
        &self,
        params: GetSkillRequestParams,
        _: Context,
    ) -> Outcome<GetSkillResult> {
        CATALOG.get_skill(&params.uri)
    }

    async fn read_resource_directory(
        &self,
        params: ReadResourceDirectoryRequestParams,
        _: Context,
    ) -> Outcome<ReadResourceDirectoryResult> {
        CATALOG.read_resource_directory(&params.uri)
    }

    async fn read_resource(
        &self,
        params: ReadResourceRequestParams,
        _: Context,
    ) -> Outcome<ReadResourceResponse> {
        match CATALOG.read_resource(&params.uri) {
            Some(result) => Ok(result.into()),
            None => Err(ErrorData::resource_not_found("No such file", None)),
        }
    }
}

/// Starts `program`, verifies every file of its skills, and prints the file's URI and size.
pub async fn call(program: &[String]) -> launch::Outcome {
    let mut command = tokio::process::Command::new(&program[0]);
    command.args(&program[1..]);
    let modern =
        ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
    let client = ClientConfig::new(ClientCapabilities::default(), Implementation::from_build_env())
        .serve_with_lifecycle(TokioChildProcess::new(command)?, modern)
        .await?;
    for skill in client.list_all_skills().await? {
        skill.validate()?;
        assert_eq!(client.get_skill(GetSkillRequestParams::new(&skill.uri)).await?.skill, skill);
        let folder =
            ReadResourceDirectoryRequestParams::new(skill.uri.trim_end_matches("/SKILL.md"));
        let children = client.read_resource_directory(folder).await?.resources;
        assert!(children.iter().any(|child| child.uri == skill.uri));

        let SkillResources::Files(files) = &skill.resources else { return Err("dynamic".into()) };
        for file in files {
            let mut read = client.read_resource(ReadResourceRequestParams::new(&file.uri)).await?;
            let bytes = match read.contents.remove(0) {
                ResourceContents::TextResourceContents { text, .. } => text.into_bytes(),
                ResourceContents::BlobResourceContents { blob, .. } => {
                    BASE64_STANDARD.decode(blob)?
                }
                _ => return Err("neither text nor bytes".into()),
            };
            file.verify(&bytes)?;
            println!("{} {}", file.uri, bytes.len());
        }
    }
    client.cancel().await?;
    Ok(())
}
