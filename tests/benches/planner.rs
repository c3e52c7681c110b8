//! The planner alone, on copies of a real cluster's objects, beside itself at a tenth of the size.

use serde_json::{Value, json};
use stsplan_planner::{Action, Desired, Manifests, Object, Observed, Placement, plan};
use stsplan_tests::manifests::With;

use crate::heap::peak_megabytes;
use crate::measure::{FIXTURES, medians};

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
        let read = |name: &str| std::fs::read_to_string(format!("{FIXTURES}/web/{name}")).unwrap();
        let state: Value = serde_json::from_str(&read("state.json")).unwrap();
        let find = |kind: &str| state["items"].as_array().unwrap().iter().find(|item| item["kind"] == kind).unwrap();
        let (set, pod, claim) = (find("StatefulSet"), find("Pod"), find("PersistentVolumeClaim"));
        let set_uid = set["metadata"]["uid"].as_str().unwrap();
        let set = set.with("/spec/replicas", pods).with("/metadata/labels/stsplan.dev~1app", "fleet").to_string();
        let [pod, claim] = [pod, claim].map(Value::to_string);
        let wanted = read("v1.yaml").split("---\n").last().unwrap().replace("redis:7.2", "redis:7.4");
        let wanted = wanted.replace("replicas: 3", &format!("replicas: {pods}"));

        let (mut manifests, mut observed) = (Manifests::default(), Observed::default());
        for name in (0..sets).map(|number| format!("db{number}")) {
            manifests.read("fleet", wanted.replace("web", &name).as_bytes()).unwrap();
            let mut add = |text: String| {
                let mut json: Value =
                    serde_json::from_str(&text.replace(set_uid, "web").replace("web", &name)).unwrap();
                json["metadata"]["uid"] = json!(json["metadata"]["name"]);
                observed.insert(Object::new(json).unwrap());
            };
            add(set.clone());
            for object in [&pod, &claim] {
                (0..pods).for_each(|ordinal| add(object.replace("web-0", &format!("web-{ordinal}"))));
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
