//! Reading what stands between `{` and `}` in a template: an operator and its variables, as in RFC 6570.

use super::{parts::Slot, variable::Variable};

/// The sign at the start of an expression, which says how its values are written.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operator {
    /// `{name}`
    Simple,
    /// `{+name}`, whose value may have any character.
    Reserved,
    /// `{#name}`
    Fragment,
    /// `{.name}`
    Label,
    /// `{/name}`
    Segment,
    /// `{;name}`
    Parameter,
    /// `{?name}` or `{&name}`
    Query,
}

/// One expression, such as `{/folder,path*}`.
pub(super) struct Expression<'a> {
    pub(super) operator: Operator,
    variables: Vec<VariableSpec<'a>>,
}

/// One variable as an expression writes it.
struct VariableSpec<'a> {
    name: &'a str,
    /// The number in `name:3`.
    max_length: Option<usize>,
    /// Whether it has a `*`, so that each of its items is written as if it were a variable of its own.
    is_exploded: bool,
    /// Whether its field is a list.
    is_list: bool,
}

impl Operator {
    /// The operator of an expression, and the text after it.
    fn split_off(expression: &str) -> (Self, &str) {
        let operator = match expression.bytes().next() {
            Some(b'+') => Self::Reserved,
            Some(b'#') => Self::Fragment,
            Some(b'.') => Self::Label,
            Some(b'/') => Self::Segment,
            Some(b';') => Self::Parameter,
            Some(b'?' | b'&') => Self::Query,
            _ => return (Self::Simple, expression),
        };
        (operator, &expression[1..])
    }

    /// What stands before the variable `name` if it is the first of its expression.
    fn first_lead(self, name: &str) -> String {
        match self {
            Self::Simple | Self::Reserved | Self::Query => String::new(),
            Self::Fragment => "#".into(),
            Self::Label | Self::Segment | Self::Parameter => self.separator(name),
        }
    }

    /// What stands before the variable `name` if it is not the first, and between its items if it is exploded.
    fn separator(self, name: &str) -> String {
        match self {
            Self::Simple | Self::Reserved | Self::Fragment | Self::Query => ",".into(),
            Self::Label => ".".into(),
            Self::Segment => "/".into(),
            Self::Parameter => format!(";{name}="),
        }
    }
}

impl<'a> Expression<'a> {
    /// Reads the `text` between the braces. `is_list` tells which variables fill a list.
    pub(super) fn parse(text: &'a str, is_list: impl Fn(&str) -> bool) -> Option<Self> {
        let (operator, specs) = Operator::split_off(text);
        let mut variables = Vec::new();
        for spec in specs.split(',') {
            variables.push(VariableSpec::parse(spec, &is_list)?);
        }
        Some(Self { operator, variables })
    }

    /// The variables, for an expression of the query.
    pub(super) fn variables(&self) -> impl Iterator<Item = Variable> {
        self.variables.iter().map(|spec| spec.variable(self.operator))
    }

    /// A slot for each variable, for an expression outside the query.
    pub(super) fn slots(&self) -> impl Iterator<Item = Slot> {
        self.variables.iter().enumerate().map(|(index, spec)| Slot {
            lead: match index {
                0 => self.operator.first_lead(spec.name),
                _ => self.operator.separator(spec.name),
            },
            stops: self.stops(spec),
            variable: spec.variable(self.operator),
        })
    }

    /// The bytes that end the value of `spec`.
    fn stops(&self, spec: &VariableSpec) -> Vec<u8> {
        let mut stops = match self.operator {
            Operator::Reserved | Operator::Fragment | Operator::Query => Vec::new(),
            // A `{path*}` that fills one text takes several segments.
            Operator::Simple if spec.is_exploded && !spec.is_list => b"?#".to_vec(),
            _ => b"/?#".to_vec(),
        };
        // An exploded variable goes on over its separators, and any other ends at one. A comma is a separator only
        // if the expression has several variables.
        let separator = self.operator.separator(spec.name).as_bytes()[0];
        if spec.is_exploded {
            stops.retain(|stop| *stop != separator);
        } else if separator != b',' || self.variables.len() > 1 {
            stops.push(separator);
        }
        stops
    }
}

impl<'a> VariableSpec<'a> {
    /// Reads `name`, `name*` or `name:3`.
    fn parse(text: &'a str, is_list: impl Fn(&str) -> bool) -> Option<Self> {
        let (name, max_length) = match text.split_once(':') {
            Some((name, length)) => (name, Some(length.parse().ok()?)),
            None => (text.strip_suffix('*').unwrap_or(text), None),
        };
        let has_only_name_characters =
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
        if name.is_empty() || !has_only_name_characters {
            return None;
        }
        Some(Self { name, max_length, is_exploded: text.ends_with('*'), is_list: is_list(name) })
    }

    fn variable(&self, operator: Operator) -> Variable {
        let separator = if !self.is_list {
            None
        } else if self.is_exploded {
            Some(operator.separator(self.name))
        } else {
            Some(",".into())
        };
        Variable { name: self.name.into(), separator, max_length: self.max_length }
    }
}
