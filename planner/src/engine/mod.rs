//! Runs the rules over a whole application.

pub(crate) mod decide;
mod schedule;
mod survey;
