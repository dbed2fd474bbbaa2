//! Matching URIs against templates. RFC 6570 defines only the way there, not the way back.

mod pattern;

use serde_json::Value;

pub use self::pattern::UriPattern;
use crate::{
    protocol::JsonObject,
    wire::{names::is_slip_for, uri},
};

pub struct Template {
    parts: Vec<Part>,
    /// The variables of `{?a}` and `{&b}`, which may come in any order.
    query: Vec<Variable>,
    /// Whether the parts have a query too.
    has_fixed_query: bool,
}

enum Part {
    Literal(String),
    /// `lead`, and then one character or more, none of which is among `stops`. One that has a lead may
    /// be left out.
    Variable {
        lead: String,
        stops: Vec<u8>,
        variable: Variable,
    },
}

struct Variable {
    name: String,
    /// What stands between its items, if it fills a list.
    separator: Option<String>,
    max_length: Option<usize>,
}

impl Template {
    /// `is_list` tells which variables fill a list.
    pub fn parse(text: &str, is_list: impl Fn(&str) -> bool) -> Result<Self, String> {
        let mut template = Self { parts: Vec::new(), query: Vec::new(), has_fixed_query: false };
        let mut rest = text;
        while let Some((literal, after)) = rest.split_once('{') {
            let (expression, after) = after.split_once('}').ok_or("has a { with no }")?;
            template.add_literal(literal)?;
            template.add_expression(expression, &is_list).ok_or_else(|| {
                format!(
                    "has {{{expression}}}, which is no expression of RFC 6570 or follows the query"
                )
            })?;
            rest = after;
        }
        template.add_literal(rest)?;
        Ok(template)
    }

    fn add_literal(&mut self, literal: &str) -> Result<(), String> {
        if literal.contains('}') {
            return Err("has a } with no {".into());
        }
        if !self.query.is_empty() && !literal.is_empty() && !literal.starts_with('#') {
            return Err("has text after its query; only a fragment can follow that".into());
        }
        self.has_fixed_query |= literal.contains('?');
        self.parts.extend((!literal.is_empty()).then(|| Part::Literal(uri::normal(literal))));
        Ok(())
    }

    fn add_expression(&mut self, expression: &str, is_list: impl Fn(&str) -> bool) -> Option<()> {
        let names =
            expression.strip_prefix(['+', '#', '.', '/', ';', '?', '&']).unwrap_or(expression);
        let operator = &expression[..expression.len() - names.len()];
        for (index, text) in names.split(',').enumerate() {
            let (name, max_length) = match text.split_once(':') {
                Some((name, length)) => (name, Some(length.parse().ok()?)),
                None => (text.strip_suffix('*').unwrap_or(text), None),
            };
            if name.is_empty()
                || !name.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-.".contains(&it))
            {
                return None;
            }
            let (is_exploded, is_list) = (text.ends_with('*'), is_list(name));
            let (first, next, stops) = match operator {
                "" if is_exploded && !is_list => (String::new(), ",".into(), "?#"),
                "" => (String::new(), ",".into(), "/?#"),
                "+" => (String::new(), ",".into(), ""),
                "#" => ("#".into(), ",".into(), ""),
                "." | "/" => (operator.into(), operator.into(), "/?#"),
                ";" => (format!(";{name}="), format!(";{name}="), "/?#"),
                _ => (String::new(), ",".into(), ""),
            };
            let separator = is_list.then(|| if is_exploded { next.clone() } else { ",".into() });
            let variable = Variable { name: name.into(), separator, max_length };
            if matches!(operator, "?" | "&") {
                self.query.push(variable);
                continue;
            }
            if !self.query.is_empty() && operator != "#" {
                return None;
            }
            // An exploded variable goes on over its separators, and any other ends at one.
            let (mut stops, separator) = (stops.as_bytes().to_vec(), next.as_bytes()[0]);
            if is_exploded {
                stops.retain(|stop| *stop != separator);
            } else if separator != b',' || names.contains(',') {
                stops.push(separator);
            }
            self.parts.push(Part::Variable {
                lead: if index == 0 { first } else { next },
                stops,
                variable,
            });
        }
        Some(())
    }

    pub fn has(&self, name: &str) -> bool {
        let in_parts =
            |part: &Part| matches!(part, Part::Variable { variable, .. } if variable.name == name);
        self.parts.iter().any(in_parts) || self.query.iter().any(|variable| variable.name == name)
    }

    /// The variables' values, if a [normal](uri::normal) URI matches. Earlier variables take as much as
    /// they can, and still leave a later one its part.
    pub fn capture(&self, uri: &str) -> Option<JsonObject> {
        let mut values = JsonObject::new();
        let text = self.capture_query(uri, &mut values)?;
        let fits = self.fits(&text);
        let mut at = fits[0][0].then_some(0)?;
        for (index, part) in self.parts.iter().enumerate() {
            let (lead, stops, variable) = match part {
                Part::Literal(literal) => {
                    at += literal.len();
                    continue;
                }
                Part::Variable { lead, stops, variable } => (lead, stops, variable),
            };
            let start = at + lead.len();
            let rest = text[at..].strip_prefix(lead.as_str()).unwrap_or_default();
            let longest = rest.bytes().take_while(|byte| !stops.contains(byte)).count();
            let longest = variable
                .max_length
                .map_or(longest, |max| longest.min(end_of_characters(rest, max)));
            let mut ends = (start + 1..=start + longest).filter(|end| fits[index + 1][*end]);
            let mut later_leads = self.parts[index + 1..].iter().map_while(Part::lead);
            let end = later_leads.find_map(|lead| {
                let mut before_it = ends.clone().filter(|end| text[*end..].starts_with(lead));
                // A parameter can be repeated, and its name is no part of another's value.
                if lead.starts_with(';') { before_it.next() } else { before_it.next_back() }
            });
            match end.or_else(|| ends.next_back()) {
                Some(end) => {
                    variable.fill(&text[start..end], &mut values)?;
                    at = end;
                }
                None if part.lead().is_some() && fits[index + 1][at] => {}
                None => return None,
            }
        }
        Some(values)
    }

    /// The URI that has these values, with no query and nothing escaped. All ways of writing them give the same.
    pub fn plain_uri(&self, values: &JsonObject) -> String {
        let mut text = String::new();
        for part in &self.parts {
            match part {
                Part::Literal(literal) => text += &uri::plain_spellings(literal)[0],
                Part::Variable { lead, variable, .. } => {
                    if let Some(value) = values.get(&variable.name) {
                        text += lead;
                        text += &variable.text_of(value);
                    }
                }
            }
        }
        text
    }

    /// Takes the query's variables out of `uri`, and returns what is left for the parts to match.
    fn capture_query(&self, uri: &str, values: &mut JsonObject) -> Option<String> {
        let (before, fragment) = uri.split_at(uri.find('#').unwrap_or(uri.len()));
        let Some((path, query)) = before.split_once('?').filter(|_| !self.query.is_empty()) else {
            return Some(uri.into());
        };
        let mut others = Vec::new();
        for pair in query.split('&') {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            match self.query.iter().find(|variable| variable.name == name) {
                Some(variable) if pair.contains('=') => variable.fill(value, values)?,
                // To ignore `dryRun` would be to read as if `dry_run` had been left out.
                None if self
                    .query
                    .iter()
                    .any(|meant| is_slip_for(name.as_bytes(), meant.name.as_bytes())) =>
                {
                    return None;
                }
                _ => others.push(pair),
            }
        }
        let fixed =
            if self.has_fixed_query { format!("?{}", others.join("&")) } else { String::new() };
        Some(format!("{path}{fixed}{fragment}"))
    }

    /// Whether the parts from each one on match the text from each byte on. Filling this in from the
    /// end takes linear time, where backtracking would let a caller choose the cost.
    fn fits(&self, text: &str) -> Vec<Vec<bool>> {
        let bytes = text.as_bytes();
        let mut fits = vec![vec![false; bytes.len() + 1]; self.parts.len() + 1];
        fits[self.parts.len()][bytes.len()] = true;
        for (index, part) in self.parts.iter().enumerate().rev() {
            // Whether a value can start at each byte.
            let mut value_fits = vec![false; bytes.len() + 1];
            for at in (0..=bytes.len()).rev() {
                let then = |text: &str, rest: &[bool]| {
                    bytes[at..].starts_with(text.as_bytes()) && rest[at + text.len()]
                };
                fits[index][at] = match part {
                    Part::Literal(literal) => then(literal, &fits[index + 1]),
                    Part::Variable { lead, stops, .. } => {
                        value_fits[at] = bytes.get(at).is_some_and(|byte| !stops.contains(byte))
                            && (fits[index + 1][at + 1] || value_fits[at + 1]);
                        then(lead, &value_fits) || !lead.is_empty() && fits[index + 1][at]
                    }
                } && starts_character(bytes, at);
            }
        }
        fits
    }
}

impl Part {
    /// What an optional variable starts with.
    fn lead(&self) -> Option<&str> {
        match self {
            Self::Variable { lead, .. } if !lead.is_empty() => Some(lead),
            _ => None,
        }
    }
}

impl Variable {
    fn text_of(&self, value: &Value) -> String {
        match value {
            Value::String(text) => text.clone(),
            Value::Array(items) => {
                let items: Vec<_> = items.iter().map(|item| self.text_of(item)).collect();
                items.join(self.separator.as_deref().unwrap_or(","))
            }
            // Without the zeros of `41.0`.
            Value::Number(number) if number.is_f64() => {
                number.as_f64().unwrap_or_default().to_string()
            }
            other => other.to_string(),
        }
    }

    fn fill(&self, text: &str, values: &mut JsonObject) -> Option<()> {
        let whole = uri::decoded(text)?;
        // A list may also be written as JSON.
        let Some(separator) = self.separator.as_ref().filter(|_| !whole.starts_with('[')) else {
            if self.max_length.is_none() || !values.contains_key(&self.name) {
                values.insert(self.name.clone(), whole.into());
            }
            return Some(());
        };
        let items = values.entry(&self.name).or_insert(Value::Array(Vec::new())).as_array_mut()?;
        for item in text.split(separator).filter(|_| !text.is_empty()) {
            items.push(uri::decoded(item)?.into());
        }
        Some(())
    }
}

/// Whether a part of a normal URI can start here, which is not within an escape or its UTF-8 sequence.
fn starts_character(uri: &[u8], at: usize) -> bool {
    let is_in_escape = uri[at.saturating_sub(2)..at].contains(&b'%');
    !is_in_escape && !matches!(uri[at..], [b'%', b'8' | b'9' | b'A' | b'B', ..])
}

fn end_of_characters(uri: &str, count: usize) -> usize {
    (0..uri.len())
        .filter(|at| starts_character(uri.as_bytes(), *at))
        .nth(count)
        .unwrap_or(uri.len())
}
