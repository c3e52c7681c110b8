//! What has happened to the model's objects.

use crate::k8s::object::Object;

/// One change to one object.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Change {
    /// `None` for a new object.
    pub before: Option<Object>,
    /// `None` for one that is gone.
    pub after: Option<Object>,
}
