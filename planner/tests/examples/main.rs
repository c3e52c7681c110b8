//! The planner's rules by example, on the model.

mod diffs;
mod fuzz;
mod incidents;
mod input;
#[path = "../support/manifests.rs"]
mod manifests;
mod order;
mod sets;

use serde_json::Value;
use stsplan_planner::model::{Fault, Outcome, Trial, World};
use stsplan_planner::{Desired, Manifests, Next, Object, Observed, Pass, Placement, Plan, Query, next, plan};

fn desired(objects: &[&Value]) -> Desired {
    let mut manifests = Manifests::default();
    objects.iter().for_each(|object| manifests.add("test", (*object).clone()).unwrap());
    Desired::new(&manifests, &Placement::new("default").app("web"), &Observed::default()).unwrap()
}

#[derive(Clone, Default)]
struct Cluster(World);

impl Cluster {
    fn with(objects: &[&Value]) -> Self {
        let mut cluster = Self::default();
        cluster.apply(objects);
        cluster
    }

    /// Also returns the pods that went down, in order. No promise may be broken.
    #[track_caller]
    fn try_apply(&mut self, objects: &[&Value], faults: &[(usize, Fault)]) -> (Outcome, Vec<String>) {
        let mut trial = Trial::new(self.0.clone(), 0);
        let outcome = trial.apply(&desired(objects), faults);
        assert_eq!(trial.violation(), None, "{:#?}", trial.history());
        self.0 = trial.world().clone();
        self.0.settle();
        (outcome, trial.history().iter().filter_map(|line| Some(line.strip_suffix(" is down")?.into())).collect())
    }

    #[track_caller]
    fn apply(&mut self, objects: &[&Value]) -> Vec<String> {
        let (outcome, down) = self.try_apply(objects, &[]);
        assert_eq!(outcome, Outcome::Converged);
        down
    }

    fn observe(&mut self, desired: &Desired) -> (Observed, Pass) {
        let mut observed = Observed::default();
        observed.set_time(self.0.now());
        loop {
            match next(desired, &observed) {
                Next::Act(pass) => return (observed, pass),
                Next::Ask { queries, dry_runs } => {
                    queries.into_iter().for_each(|query| observed.answer(query.clone(), self.0.list(&query)));
                    dry_runs
                        .into_iter()
                        .for_each(|run| observed.answer_dry_run(run.clone(), self.0.send(&run.request)));
                }
            }
        }
    }

    fn plan_for(&mut self, desired: &Desired) -> Plan {
        plan(desired, &self.observe(desired).0)
    }

    fn plan(&mut self, objects: &[&Value]) -> Plan {
        self.plan_for(&desired(objects))
    }

    fn steps(&mut self, objects: &[&Value]) -> Vec<String> {
        let plan = self.plan(objects);
        assert_eq!(plan.refusals, []);
        plan.steps.iter().map(ToString::to_string).collect()
    }

    fn refusals(&mut self, objects: &[&Value]) -> Vec<&'static str> {
        let plan = self.plan(objects);
        assert_eq!(plan.steps, []);
        plan.refusals.iter().map(|refusal| refusal.code).collect()
    }

    fn warnings(&mut self, objects: &[&Value]) -> Vec<&'static str> {
        self.plan(objects).warnings.iter().map(|warning| warning.code).collect()
    }

    fn all(&self, kind: &str) -> Vec<Object> {
        self.0.list(&Query::all(if kind == "StatefulSet" { "apps/v1" } else { "v1" }, kind, "default"))
    }

    fn each(&self, kind: &str, pointer: &str) -> Vec<Value> {
        self.all(kind).iter().map(|object| object.json().pointer(pointer).cloned().unwrap_or_default()).collect()
    }

    fn claims(&self) -> Vec<Value> {
        self.each("PersistentVolumeClaim", "/metadata/uid")
    }

    fn capacities(&self) -> Vec<Value> {
        self.each("PersistentVolumeClaim", "/status/capacity/storage")
    }

    fn edit(&mut self, kind: &str, index: usize, pointer: &str, value: impl Into<Value>) {
        use manifests::With;
        let id = self.all(kind)[index].id().clone();
        self.0.edit(&id, |json| *json = json.with(pointer, value));
    }
}

const ALL_THREE: [&str; 3] = ["web-2", "web-1", "web-0"];
