//! What is known of the cluster and of the applications in it, and what stsplan has recorded there.

pub(crate) mod cascade;
mod completion;
mod desired;
pub(crate) mod facts;
pub(crate) mod gzip;
pub(crate) mod lens;
pub(crate) mod metrics;
mod migration;
pub(crate) mod needs;
pub(crate) mod observed;
mod packed;
pub(crate) mod procedures;
pub(crate) mod record;
mod release;
pub(crate) mod roll;
pub(crate) mod scrubber;
pub(crate) mod snapshot;
pub(crate) mod wish;
