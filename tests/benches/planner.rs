//! The planner alone, on copies of a real cluster's objects, beside itself at a tenth of the size.

use stsplan_planner::{Action, Desired, Manifests, Object, Observed, Placement, plan};

use crate::copies::copies;
use crate::heap::peak_megabytes;
use crate::measure::medians;

pub fn run() {
    for [tenth, whole] in [[(100, 150), (1000, 150)], [(1, 500), (1, 5000)]] {
        let [small, large] = [tenth, whole].map(|(sets, pods)| Roll::new(sets, pods));
        let [small_time, large_time] = medians(9, [&|| small.plan(), &|| large.plan()]);
        let [small_heap, large_heap] = [&small, &large].map(|roll| peak_megabytes(|| roll.plan()));
        println!(
            "{} sets of {} pods: {large_time:.4} s and {large_heap:.1} MiB, {:.1}x the time and {:.1}x the memory of a tenth",
            whole.0,
            whole.1,
            large_time / small_time,
            large_heap / small_heap
        );
    }
}

struct Roll {
    desired: Desired,
    observed: Observed,
    pods: usize,
}

impl Roll {
    fn new(sets: usize, pods: usize) -> Self {
        let (mut manifests, mut observed) = (Manifests::default(), Observed::default());
        for (manifest, objects) in copies(sets, pods, &[]) {
            manifests.read("fleet", manifest.as_bytes()).unwrap();
            for object in objects {
                observed.insert(Object::new(object).unwrap());
            }
        }
        let desired = Desired::new(&manifests, &Placement::new("default").app("fleet"), &observed).unwrap();
        Self { desired, observed, pods: sets * pods }
    }

    fn plan(&self) {
        let plan = plan(&self.desired, &self.observed);
        assert_eq!(plan.steps.iter().filter(|step| step.action == Action::Bounce).count(), self.pods);
    }
}
