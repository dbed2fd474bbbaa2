//! The URIs that one part has listed to any caller, until there are too many to remember: its resources and templates,
//! the files of its skills, and the pages that its tools link to.
//!
//! A URI has no prefix, so only these claims can tell which part it leads to. All spellings of a URI count as one.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, RandomState},
};

use mcp_core::{
    RawJson, apps,
    lists::{List, RESOURCES, SKILLS, TEMPLATES, TOOLS},
    protocol::{Skill, SkillResources},
    skills,
    wire::uri,
};

use crate::members::text_of;

/// How many URIs and templates of one part are remembered. With more, all are forgotten and learnt again.
const MAX_URIS: usize = 100_000;
const MAX_TEMPLATES: usize = 1000;
/// The longest template, and the longest URI within a skill, that is remembered, in bytes.
const MAX_TEMPLATE_BYTES: usize = 1024;
/// How many parents of a URI are looked at, from the outermost. Each directory counts with its slash and without.
const MAX_PARENTS: usize = 64;

/// What one part has listed.
#[derive(Default)]
pub(super) struct Claims {
    /// The lists that the part has been asked for, with or without success, each by its `member`.
    asked_for: BTreeSet<&'static str>,
    /// Whether any of its tools has linked to a page.
    pub(super) has_pages: bool,
    hasher: RandomState,
    /// Keyed hashes, which have one size.
    uris: BTreeSet<u64>,
    templates: BTreeSet<Template>,
    /// The folders of its skills, which are among the `uris` too.
    skill_folders: BTreeSet<u64>,
}

impl Claims {
    /// Learns from the entries of one of the part's lists.
    pub(super) fn add(&mut self, list: &List, entries: &[RawJson]) {
        if self.uris.len() > MAX_URIS || self.templates.len() > MAX_TEMPLATES {
            *self = Self { has_pages: self.has_pages, ..Self::default() };
        }
        self.note_asked(list);
        let texts = entries.iter().filter_map(|entry| text_of(entry, list.identified_by));
        if *list == RESOURCES {
            for uri in texts.take(MAX_URIS) {
                self.uris.insert(self.hash(&uri));
            }
        } else if *list == TEMPLATES {
            let fitting = texts.filter(|text| text.len() <= MAX_TEMPLATE_BYTES).take(MAX_TEMPLATES);
            self.templates.extend(fitting.map(|text| Template::new(&text)));
        } else if *list == SKILLS {
            for skill in entries.iter().filter_map(|entry| entry.parse().ok()) {
                self.add_skill(&skill);
            }
        } else if *list == TOOLS {
            for page in entries.iter().flat_map(apps::pages_of).take(MAX_URIS) {
                self.has_pages = true;
                self.uris.insert(self.hash(&page));
            }
        }
    }

    /// Learns the folder of a skill, as many of its files as every host takes, and the directories between the two.
    pub(super) fn add_skill(&mut self, skill: &Skill) {
        let Some(folder) = skills::folder_of(&skill.uri) else { return };
        if self.is_full() || skill.uri.len() > MAX_TEMPLATE_BYTES {
            return;
        }
        self.skill_folders.insert(self.hash(folder));
        self.add_file(folder, &skill.uri);
        for file in skill.files().iter().take(skills::MAX_FILES) {
            self.add_file(folder, &file.uri);
        }
        if skill.resources == SkillResources::Dynamic && self.templates.len() <= MAX_TEMPLATES {
            self.templates.insert(Template::new(&format!("{folder}/{{+path}}")));
        }
    }

    /// Learns a `file` of the skill in `folder`, and the directories between the two.
    fn add_file(&mut self, folder: &str, file: &str) {
        if self.is_full() || file.len() > MAX_TEMPLATE_BYTES || !file.starts_with(folder) {
            return;
        }
        for parent in uri::parents(file).take(MAX_PARENTS) {
            if parent.len() >= folder.len() {
                self.uris.insert(self.hash(parent));
            }
        }
        self.uris.insert(self.hash(file));
    }

    /// Beyond `MAX_URIS` there is room for one more list before all is forgotten.
    fn is_full(&self) -> bool {
        self.uris.len() > 2 * MAX_URIS
    }

    pub(super) fn note_asked(&mut self, list: &List) {
        self.asked_for.insert(list.member);
    }

    pub(super) fn was_asked_for(&self, list: &List) -> bool {
        self.asked_for.contains(list.member)
    }

    /// Whether `uri` is the folder of one of the part's skills, or lies in one.
    pub(super) fn is_in_a_skill(&self, uri: &str) -> bool {
        if self.skill_folders.is_empty() || uri.len() > MAX_TEMPLATE_BYTES {
            return false;
        }
        let mut folders = uri::parents(uri).take(MAX_PARENTS).chain([uri]);
        folders.any(|folder| self.skill_folders.contains(&self.hash(folder)))
    }

    /// Whether the part has had `text` in `list`, which is that of the resources or that of the templates.
    pub(super) fn has(&self, list: &List, text: &str) -> bool {
        if *list == TEMPLATES {
            self.templates.contains(&Template::new(text))
        } else {
            self.uris.contains(&self.hash(text))
        }
    }

    /// How strong the part's claim to a URI or a template is, if it has any. A claim is strongest if `text` itself is
    /// listed. Otherwise it is the stronger the more of `text` a template spells out.
    pub(super) fn strength(&self, text: &str) -> Option<usize> {
        if self.has(&RESOURCES, text) || self.has(&TEMPLATES, text) {
            return Some(usize::MAX);
        }
        let normal = uri::normal(text);
        let fitting = self.templates.iter().filter(|template| template.fits(&normal));
        fitting.map(Template::literal_length).max()
    }

    fn hash(&self, uri: &str) -> u64 {
        self.hasher.hash_one(uri::normal(uri))
    }
}

/// A URI template, without its variables.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Template {
    /// The texts before, between and after the variables, in their normal spelling.
    literals: Vec<String>,
}

impl Template {
    fn new(text: &str) -> Self {
        let mut literals = Vec::new();
        for piece in text.split('{') {
            let literal = piece.split_once('}').map_or(piece, |(_variable, after)| after);
            literals.push(uri::normal(literal));
        }
        Self { literals }
    }

    /// Whether a normal URI begins with the first literal, and has the others after that in their order.
    fn fits(&self, normal_uri: &str) -> bool {
        let Some((first, others)) = self.literals.split_first() else { return false };
        let Some(mut rest) = normal_uri.strip_prefix(first) else { return false };
        for literal in others {
            let Some((_value, after)) = rest.split_once(literal) else { return false };
            rest = after;
        }
        true
    }

    fn literal_length(&self) -> usize {
        self.literals.iter().map(String::len).sum()
    }
}
