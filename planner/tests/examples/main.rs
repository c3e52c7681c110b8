//! The planner's rules by example, on the model.

mod adapters;
mod approvals;
mod cascades;
mod commands;
mod copies;
mod dependents;
mod diffs;
mod fuzz;
mod guard;
mod in_place;
mod incidents;
mod input;
#[path = "../support/manifests.rs"]
mod manifests;
mod moves;
mod order;
mod other_writers;
mod policy;
mod policy_input;
mod quorums;
mod rollouts;
mod sets;
mod unfinished;
mod unknowns;
mod volumes;

use serde_json::Value;
use stsplan_planner::model::World;
use stsplan_planner::seam;
use stsplan_planner::seam::model::{Fault, Outcome, Trial};
use stsplan_planner::seam::observation::learn;
use stsplan_planner::seam::{Driver, Instruction, Next, Pass, Questions, Reply, next};
use stsplan_planner::{
    Approval, Desired, Manifests, Object, ObjectRef, Observed, Placement, Plan, Query, Request, plan,
};

fn desired(objects: &[&Value]) -> Desired {
    let mut manifests = Manifests::default();
    objects.iter().for_each(|object| manifests.add("test", (*object).clone()).unwrap());
    Desired::new(&manifests, &Placement::new("default").app("web"), &Observed::default()).unwrap()
}

/// The model has nobody who may read it.
const UNREADABLE_KIND: &str = "HiddenTenant";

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
        self.run(&desired(objects), faults)
    }

    #[track_caller]
    fn run(&mut self, desired: &Desired, faults: &[(usize, Fault)]) -> (Outcome, Vec<String>) {
        let mut trial = Trial::new(self.0.clone(), 0);
        let outcome = trial.apply(desired, faults);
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
                Next::Act(pass) => return (observed, *pass),
                Next::Ask(questions) => self.answer(&mut observed, questions),
            }
        }
    }

    fn answer(&mut self, observed: &mut Observed, Questions { queries, dry_runs, probes, metrics }: Questions) {
        for query in metrics {
            learn(observed, Reply::Metric(query, Ok(seam::model::metric(&self.0))));
        }
        for probe in probes {
            let facts = seam::model::facts(&mut self.0, &probe);
            learn(observed, Reply::Facts(probe, facts));
        }
        for query in queries {
            let objects = self.0.list(&query);
            let is_hidden = query.kind == UNREADABLE_KIND;
            learn(observed, if is_hidden { Reply::Forbidden(query) } else { Reply::List(query, objects) });
        }
        for run in dry_runs {
            let verdict = self.0.send(&run.request);
            learn(observed, Reply::DryRun(run, verdict));
        }
    }

    fn plan_for(&mut self, desired: &Desired) -> Plan {
        let (observed, pass) = self.observe(desired);
        let plan = plan(desired, &observed);
        pass.empty_plan.iter().for_each(|empty| assert_eq!(**empty, plan));
        plan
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

    /// What an apply that gets stuck is waiting for, and the pods that it took down.
    #[track_caller]
    fn stall(&mut self, objects: &[&Value]) -> (String, Vec<String>) {
        match self.try_apply(objects, &[]) {
            (Outcome::Stalled(waits), down) => {
                (waits.into_iter().map(|(_, text)| text).collect::<Vec<_>>().join("; "), down)
            }
            other => panic!("{other:?}"),
        }
    }

    /// What fails stays so.
    fn suffer(&mut self, fault: Fault) {
        let mut trial = Trial::new(self.0.clone(), 0);
        assert!(trial.strike(fault));
        self.0 = trial.world().clone();
    }

    fn fail(&mut self, pod: &str) {
        self.0.fail_pod(&ObjectRef::new("v1", "Pod", "default", pod));
    }

    /// Sends the writes of one pass, and lets nothing else move. Returns its steps.
    fn pass(&mut self, desired: &Desired) -> Vec<String> {
        let (mut observed, pass) = self.observe(desired);
        let mut driver = Driver::new(Approval::of(&plan(desired, &observed)), "a test".into());
        driver.start_over(true);
        loop {
            match driver.next(desired, &mut observed) {
                Instruction::Begin | Instruction::Decided => {}
                Instruction::Read(_) => observed = self.observe(desired).0,
                Instruction::Record(request) => driver.recorded(Ok(self.0.send(&request).unwrap())),
                Instruction::Send(attempts) => {
                    for mut attempt in attempts {
                        while let Some(request) = attempt.request() {
                            attempt.answer(Ok(self.0.send(request).unwrap()));
                        }
                    }
                }
                Instruction::Call { call, .. } => drop(seam::model::call(&mut self.0, &call)),
                _ => break,
            }
        }
        pass.operations.iter().map(|operation| operation.step.to_string()).collect()
    }

    fn all(&self, kind: &str) -> Vec<Object> {
        let api_version = match kind {
            "StatefulSet" | "Deployment" | "ControllerRevision" => "apps/v1",
            "Job" => "batch/v1",
            "Database" => "model.stsplan.dev/v1",
            _ => "v1",
        };
        self.0.list(&Query::all(api_version, kind, "default"))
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

    /// A write by someone else.
    fn patch_as(&mut self, manager: &str, kind: &str, index: usize, patch: Value) {
        let request = Request::patch(&self.all(kind)[index], patch);
        self.0.send_as(manager, &request).unwrap();
        self.0.settle();
    }

    fn edit(&mut self, kind: &str, index: usize, pointer: &str, value: impl Into<Value>) {
        use manifests::With;
        let id = self.all(kind)[index].id().clone();
        self.0.edit(&id, |json| *json = json.with(pointer, value));
    }
}

const ALL_THREE: [&str; 3] = ["web-2", "web-1", "web-0"];
