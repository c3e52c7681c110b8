//! The sets and pods that a command names, and whose they are.

use crate::input::desired::Desired;
use crate::k8s::error::InputError;
use crate::k8s::object::{CONFIG_MAP, Object, ObjectRef, SET};
use crate::k8s::ordinal::Ordinal;
use crate::k8s::request::Query;
use crate::k8s::statefulset::Spec;
use crate::policy::app::App;
use crate::policy::{Policy, SetPolicy};
use crate::state::observed::Observed;
use crate::state::record::{RECORD_LABEL, Record};

/// A set or a pod, as kubectl takes it: `web`, `sts/web`, `web-0` or `pod/web-0`.
pub struct Target<'a> {
    text: &'a str,
    /// The name of the set that it may be.
    set: Option<&'a str>,
    /// The member that it may be, with its set's name.
    member: Option<(&'a str, Ordinal)>,
}

/// What a [`Target`] has turned out to be.
pub(super) struct Found {
    pub set: Object,
    /// `None` for the whole set.
    pub member: Option<Ordinal>,
}

impl<'a> Target<'a> {
    /// Fails for any other kind, and for what can't be a name.
    pub fn parse(text: &'a str) -> Result<Self, InputError> {
        let (kind, name) = text.split_once('/').unwrap_or(("", text));
        let (may_be_set, may_be_pod) = match kind.to_lowercase().trim_end_matches(".apps") {
            "" => (true, true),
            "sts" | "statefulset" | "statefulsets" => (true, false),
            "po" | "pod" | "pods" => (false, true),
            _ => (false, false),
        };
        let (set, member) = (may_be_set.then_some(name), Ordinal::of_pod(name).filter(|_| may_be_pod));
        if (set.is_none() && member.is_none()) || App::new(name, "default").is_err() {
            return Err(InputError::new(format!("{text:?} names neither a StatefulSet nor a pod of one")));
        }
        Ok(Self { text, set, member })
    }

    fn candidates(&self, namespace: &str) -> impl Iterator<Item = ObjectRef> {
        let names = self.set.into_iter().chain(self.member.map(|(set, _)| set));
        names.map(move |name| ObjectRef::of(SET, namespace, name))
    }

    /// What [`application`](Self::application) has to have observed.
    pub fn queries(&self, namespace: &str) -> Vec<Query> {
        let sets = self.candidates(namespace).map(|id| Query::one(&id));
        sets.chain([records_in(namespace)]).collect()
    }

    /// The application that has it, as it is. A set that is nobody's gets one for the time of a command.
    pub fn application(&self, namespace: &str, observed: &Observed) -> Result<Desired, InputError> {
        let records: Vec<_> =
            applications(observed).filter_map(|app| Some((Record::read(&app, observed).ok()??, app))).collect();
        let live = self.candidates(namespace).filter_map(|id| observed.get(&id).cloned());
        let mut sets: Vec<_> = records.iter().filter_map(|(record, _)| record.previous()).collect();
        sets.retain(|old| old.id().is(SET) && observed.get(old.id()).is_none());
        sets.extend(live);
        let Found { set, .. } = self.among(&sets, &format!("in namespace {namespace}"))?;
        let is_its_guard = |record: &Record| {
            record.policy.as_ref().is_some_and(|it| it.declared.guard) && record.inventory.contains(set.id())
        };
        let guards = records.into_iter().filter(|(record, _)| is_its_guard(record));
        let guard = guards.max_by_key(|(record, _)| record.is_temporary).map(|(_, app)| app);
        match guard.filter(|_| App::of(&set).is_none()).or_else(|| App::of(&set)) {
            Some(app) => Ok(Desired::unchanged(app)),
            None => Desired::temporary(set.id()),
        }
    }

    /// `place` says where these sets are.
    pub(super) fn among(&self, sets: &[Object], place: &str) -> Result<Found, InputError> {
        let mut found = Vec::new();
        for set in sets {
            let has = |(name, ordinal): &(&str, Ordinal)| {
                *name == set.id().name && Spec::parse(set.body()).ordinals.contains(*ordinal)
            };
            if self.set == Some(&set.id().name) {
                found.push(Found { set: set.clone(), member: None });
            }
            found.extend(self.member.filter(has).map(|(_, it)| Found { set: set.clone(), member: Some(it) }));
        }
        let text = self.text;
        match (found.pop(), found.is_empty()) {
            (Some(only), true) => Ok(only),
            (Some(_), false) => {
                Err(InputError::new(format!("{text} names several things {place}; put sts/ or pod/ before it")))
            }
            (None, _) => Err(InputError::new(format!("there is no StatefulSet or pod of one named {text} {place}"))),
        }
    }
}

/// The list of the applications' records. With no namespace, it is of the whole cluster.
pub fn records_in(namespace: &str) -> Query {
    Query::of(CONFIG_MAP, namespace).labelled(RECORD_LABEL)
}

/// Those whose records have been observed.
pub fn applications(observed: &Observed) -> impl Iterator<Item = App> {
    let app = |record: &Object| {
        App::new(record.label(RECORD_LABEL)?, &record.id().namespace).ok().filter(|app| app.record() == *record.id())
    };
    observed.objects.all(CONFIG_MAP).filter_map(app)
}

impl Desired {
    /// A guard of this one set, which needs no controller and leaves nothing behind.
    pub(super) fn temporary(set: &ObjectRef) -> Result<Self, InputError> {
        let mut desired = Self::unchanged(App::new(&format!("set.{}", set.name), &set.namespace)?);
        desired.document = Some(Policy { guard: true, sets: vec![SetPolicy::new(&set.name)], ..Policy::default() });
        desired.orders.is_temporary = true;
        Ok(desired)
    }
}
