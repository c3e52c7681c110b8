//! What is wrong with a document, and where.

use std::fmt;

use super::object::ObjectRef;

/// Input that can't be used. It names the file, line, object and field where it can, and never a secret value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct InputError(Box<Parts>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Parts {
    file: Option<String>,
    line: Option<usize>,
    object: Option<ObjectRef>,
    field: Option<String>,
    cause: String,
}

impl InputError {
    pub(crate) fn new(cause: impl Into<String>) -> Self {
        Self(Box::new(Parts { cause: cause.into(), ..Parts::default() }))
    }

    pub(crate) fn of(object: Option<&ObjectRef>, flaw: &Flaw) -> Self {
        let field = (!flaw.path.0.is_empty()).then(|| flaw.place());
        Self(Box::new(Parts { object: object.cloned(), field, cause: flaw.cause.clone(), ..Parts::default() }))
    }

    pub(crate) fn in_file(mut self, file: &str, line: Option<usize>) -> Self {
        self.0.file = Some(file.into());
        self.0.line = line;
        self
    }

    /// The name under which the input was read.
    pub fn file(&self) -> Option<&str> {
        self.0.file.as_deref()
    }

    /// The line in that file, counted from 1.
    pub fn line(&self) -> Option<usize> {
        self.0.line
    }

    /// The object at fault.
    pub fn object(&self) -> Option<&ObjectRef> {
        self.0.object.as_ref()
    }

    /// The field at fault, such as `spec.replicas`.
    pub fn field(&self) -> Option<&str> {
        self.0.field.as_deref()
    }

    /// What is wrong there.
    pub fn reason(&self) -> &str {
        &self.0.cause
    }
}

/// Such as `db.yaml:7: StatefulSet/db: spec.replicas: expected a number`.
impl fmt::Display for InputError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.file(), self.line()) {
            (Some(file), Some(line)) => write!(f, "{file}:{line}: ")?,
            (Some(file), None) => write!(f, "{file}: ")?,
            (None, _) => {}
        }
        if let Some(object) = self.object() {
            write!(f, "{object}: ")?;
        }
        if let Some(field) = self.field() {
            write!(f, "{field}: ")?;
        }
        f.write_str(self.reason())
    }
}

/// A fault within one object.
#[derive(Debug, thiserror::Error)]
#[error("{path}: {cause}")]
pub(crate) struct Flaw {
    pub path: Path,
    pub cause: String,
    /// The name of a field or a choice that this build does not know, if that is the cause.
    pub unknown: Option<String>,
}

impl Flaw {
    pub fn new(path: &[&str], cause: impl Into<String>) -> Self {
        Self { path: Path::of(path), cause: cause.into(), unknown: None }
    }

    pub fn place(&self) -> String {
        self.path.to_string()
    }

    fn within(mut self, segment: Segment) -> Self {
        self.path.0.insert(0, segment);
        self
    }

    pub fn in_item(self, index: usize) -> Self {
        self.within(Segment::Index(index))
    }

    pub fn under(self, key: &str) -> Self {
        self.within(Segment::Key(key.into()))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Segment {
    Key(String),
    Index(usize),
}

/// The way from a document's root to one value.
#[derive(Clone, Debug, Default)]
pub(crate) struct Path(pub Vec<Segment>);

impl Path {
    pub fn of(keys: &[&str]) -> Self {
        Self(keys.iter().map(|key| Segment::Key((*key).into())).collect())
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(position, segment)| match segment {
            Segment::Key(key) => write!(f, "{}{key}", if position == 0 { "" } else { "." }),
            Segment::Index(index) => write!(f, "[{index}]"),
        })
    }
}
