//! Checking a tool's structured output against the schema that it was listed with.

use std::sync::Arc;

use serde::Deserialize;

use super::Client;
use mcp_core::{Change, Error, RawJson, exchange::Quoted, protocol::Tool, schema::Expected};

impl Client {
    pub(super) fn note_outputs(&self, tools: &[Tool]) {
        let expected = |tool: &Tool| {
            Some((tool.name.clone(), Arc::new(Expected::new(tool.output_schema.clone()?, false))))
        };
        if self.shared.inbox.config.checks_output {
            *self.shared.outputs.lock() = tools.iter().filter_map(expected).collect();
        }
    }

    fn misfit(&self, tool: &str, result: &RawJson) -> Option<String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Output {
            structured_content: Option<RawJson>,
            is_error: Option<bool>,
        }
        let expected = self.shared.outputs.lock().get(tool).cloned()?;
        let output = result.parse().ok().filter(|it: &Output| it.is_error != Some(true))?;
        expected.check(output.structured_content?.as_str()).err()
    }

    pub(super) async fn check_output(&self, tool: &str, result: &RawJson) -> Result<(), Error> {
        if self.misfit(tool, result).is_none() {
            return Ok(());
        }
        // The tool may have changed since it was listed. If that cannot be found out, the old schema holds.
        self.shared.inbox.cache.forget(&Change::Tools);
        let _ = Box::pin(self.list_tools()).await;
        self.misfit(tool, result).map_or(Ok(()), |reason| {
            let message = format!(
                "The tool {} has run, but its output breaks its schema (check_output): {reason}",
                Quoted(tool)
            );
            Err(Error::other(message).with_data(result).with_setting("check_output"))
        })
    }
}
