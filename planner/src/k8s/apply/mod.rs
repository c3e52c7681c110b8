//! What a server-side apply would do to an object, worked out without a server.

pub(crate) mod defaults;
pub(crate) mod fields;
pub(crate) mod immutable;
pub(crate) mod leftovers;
pub(crate) mod merge;
pub(crate) mod ownership;
