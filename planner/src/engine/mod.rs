//! Runs the rules over a whole application: the survey puts their work on a schedule, which is read as a plan or as the
//! next writes.

pub(crate) mod decide;
mod forecast;
pub(crate) mod frontier;
mod schedule;
mod set_slots;
mod survey;
