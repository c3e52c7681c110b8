//! The benchmarks of docs/benchmarks.md. Each prints its figures beside its baseline's. `tests/bench` runs them.

mod controller;
mod copies;
mod fleet;
mod guards;
mod heap;
mod measure;
mod moves;
mod offline;
mod planner;
mod redis;
mod roll;
mod slots;

fn main() {
    match std::env::args().nth(1).as_deref() {
        Some("planner") => planner::run(),
        Some("offline") => offline::run(),
        Some("fleet") => fleet::at_rest(),
        Some("one-set") => fleet::one_set_changes(),
        Some("largest") => fleet::largest(),
        Some("neighbours") => fleet::among_neighbours(),
        Some("controller") => controller::run(),
        Some("guards") => guards::run(),
        Some("roll") => roll::run(),
        Some("copy") => moves::run(),
        Some("redis") => redis::run(),
        Some("slots") => slots::run(),
        _ => eprintln!("SKIPPED: the benchmarks, which tests/bench runs"),
    }
}
