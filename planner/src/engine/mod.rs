//! Runs the rules over a whole application: the survey puts their work on a schedule, which is read as a plan or as the
//! next writes. The driver is the loop around that.

pub(crate) mod attempt;
pub(crate) mod commands;
pub(crate) mod decide;
pub(crate) mod driver;
pub(crate) mod eviction;
pub(crate) mod export;
mod forecast;
pub(crate) mod frontier;
pub(crate) mod obstacle;
mod schedule;
mod set_slots;
mod survey;
pub(crate) mod target;
pub(crate) mod trail;
