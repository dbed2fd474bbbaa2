//! What the patterns of `disabledResources` hide of skills.

use mcp_core::OfferKind;
use mcp_host::filter::{Filter, Rule};

fn hides(pattern: &str, uri: &str) -> bool {
    let rule = Rule { never: vec![pattern.into()], ..Rule::default() };
    Filter([(OfferKind::Resource, rule)].into()).hides(OfferKind::Resource, uri)
}

#[test]
fn any_pattern_that_hides_a_skill_md_hides_the_files_of_its_skill() {
    for (pattern, folder) in [
        ("*/payroll/SKILL.md", "skill://payroll"),
        ("*/payroll/SKILL.md", "merged://b/skill://team/payroll"),
        ("*/payroll/SKILL.md", "github://acme/skills/payroll"),
        ("github://acme/skills/*/SKILL.md", "github://acme/skills/payroll"),
        ("skill://payroll/SKILL*", "skill://payroll"),
        ("skill://payroll/%53kill.md", "skill://%70ayroll"),
        ("skill://payroll/*.md", "skill://payroll"),
        ("skill://pay*.md", "skill://payroll"),
        ("*/SKILL.md", "skill://payroll"),
        ("*.md", "merged://b/skill://payroll"),
    ] {
        for file in ["SKILL.md", "", "rates.csv", "tables/rates.csv"] {
            assert!(hides(pattern, &format!("{folder}/{file}")), "{pattern} {folder}/{file}");
        }
    }
}

#[test]
fn a_pattern_for_a_skill_md_hides_nothing_outside_its_skill() {
    for (pattern, uri) in [
        ("*/payroll/SKILL.md", "skill://payroll-help/rates.csv"),
        ("skill://payroll/SKILL*", "skill://other/rates.csv"),
        ("skill://payroll/notes*", "skill://payroll/rates.csv"),
        ("*.py", "skill://payroll/rates.csv"),
        ("*/SKILL.md", "file:///srv/rates.csv"),
        ("file:///*/SKILL.md", "file:///srv/rates.csv"),
        ("file:///srv/*.md", "file:///srv/rates.csv"),
    ] {
        assert!(!hides(pattern, uri), "{pattern} {uri}");
    }
}
