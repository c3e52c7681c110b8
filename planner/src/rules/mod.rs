//! What has to be done to each object, and what holds it back.

pub(crate) mod change;
pub(crate) mod context;
pub(crate) mod objects;
pub(crate) mod statefulset;
pub(crate) mod subject;
pub(crate) mod volumes;
pub(crate) mod work;
