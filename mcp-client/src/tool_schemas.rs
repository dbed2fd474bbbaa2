//! What the client remembers of each tool's schemas, as the tool was last listed.
//!
//! Any output passes for a tool that has never been listed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use mcp_core::{RawJson, Request, protocol::Tool, schema::Expected};
use parking_lot::Mutex;
use serde::Deserialize;

/// The parts of the tools' schemas that a call needs, by the tools' names.
#[derive(Default)]
pub(crate) struct ToolSchemas {
    /// The output schemas.
    outputs: Mutex<BTreeMap<String, Arc<Expected>>>,
    /// The tools that run only as tasks of 2025-11-25, once the tools have been listed.
    task_tools: Mutex<Option<BTreeSet<String>>>,
}

/// The members of a tool's result that the check of its output reads.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ToolOutput {
    structured_content: Option<RawJson>,
    is_error: Option<bool>,
}

impl ToolSchemas {
    /// Remembers the output schemas of these tools, in place of those that were known before. Of tools with one name,
    /// the first counts.
    pub(crate) fn note_outputs(&self, tools: &[Tool]) {
        let mut outputs = BTreeMap::new();
        let mut names = BTreeSet::new();
        for tool in tools {
            let is_first = names.insert(&tool.name);
            if is_first && let Some(schema) = &tool.output_schema {
                // `false` says that the schema is a peer's, and so is not trusted.
                outputs.insert(tool.name.clone(), Arc::new(Expected::new(schema.clone(), false)));
            }
        }
        *self.outputs.lock() = outputs;
    }

    /// Remembers which of these tools run only as tasks, in place of what was known before.
    pub(crate) fn note_task_support(&self, tools: &[Tool]) {
        let mut names = BTreeSet::new();
        for tool in tools {
            if let Some(execution) = &tool.execution
                && execution.task_support.as_deref() == Some("required")
            {
                names.insert(tool.name.clone());
            }
        }
        *self.task_tools.lock() = Some(names);
    }

    pub(crate) fn knows_task_support(&self) -> bool {
        self.task_tools.lock().is_some()
    }

    /// Whether the tool that `request` calls was listed as one that runs only as a task.
    pub(crate) fn needs_task(&self, request: &Request) -> bool {
        let Some(tool) = request.name() else { return false };
        self.task_tools.lock().as_ref().is_some_and(|tools| tools.contains(&*tool))
    }

    /// How the structured content of `result` breaks the tool's output schema, if it does. The result of a tool
    /// that has failed is not checked.
    pub(crate) fn output_violation(&self, tool: &str, result: &RawJson) -> Option<String> {
        let expected = self.outputs.lock().get(tool).cloned()?;
        let output: ToolOutput = result.parse().ok()?;
        if output.is_error == Some(true) {
            return None;
        }
        expected.check(output.structured_content?.as_str()).err()
    }
}
