//! From the bytes of manifests to what an application should become.

pub(crate) mod desired;
pub(crate) mod digest;
pub(crate) mod guard;
mod locate;
pub(crate) mod manifests;
mod normalize;
pub(crate) mod orders;
pub(crate) mod placement;
mod schema;
mod stream;
pub(crate) mod suggestion;
pub(crate) mod syntax;
