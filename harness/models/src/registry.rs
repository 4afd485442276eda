//! From `PROVIDER/MODEL` to a model that can be called.

use std::{collections::BTreeMap, sync::Arc, time::SystemTime};

use anyhow::{Context, Result, bail, ensure};

use crate::{
    Dialect, Identity, Metered, ModelSettings, Pricing, Protocol, Provider, ProviderSettings,
    catalog, estimate::Calibration, usage_option::UsageOption,
};

/// What `--effort` calls leaving the choice to the provider.
const DEFAULT_EFFORT: &str = "default";
const EFFORTS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];

pub struct Model {
    pub provider: Arc<Provider>,
    pub name: String,
    pub family: String,
    pub dialect: Dialect,
    pub pricing: Pricing,
    /// The user's, over the catalog's.
    pub settings: ModelSettings,
    pub(crate) calibration: Calibration,
    pub(crate) usage_option: UsageOption,
}

impl Model {
    pub fn id(&self) -> String {
        format!("{}/{}", self.provider.name, self.name)
    }

    /// At this moment's prices. `None` where the model has none.
    pub fn cost(&self, metered: &Metered) -> Option<f64> {
        self.pricing.cost(metered, SystemTime::now())
    }

    /// A `cap` in dollars would never be reached without a price. `instead` is an option that needs none.
    pub fn check_priced(&self, cap: &str, instead: Option<&str>) -> Result<()> {
        let (id, instead) = (self.id(), instead.map(|option| format!(", or use {option}")));
        ensure!(
            self.pricing.rates().is_some(),
            "{id} has no price, so {cap} cannot hold\nhint: set `price` under [models.\"{id}\"] in factory.toml{}",
            instead.unwrap_or_default()
        );
        Ok(())
    }
}

/// The models that a run is on, and the means to reach those that a harness names itself.
#[derive(Default)]
pub struct Lineup {
    pub models: Vec<Arc<Model>>,
    pub registry: Registry,
}

pub struct Registry {
    bundled: BTreeMap<String, ProviderSettings>,
    provider_settings: BTreeMap<String, ProviderSettings>,
    model_settings: BTreeMap<String, ModelSettings>,
    providers: BTreeMap<String, Arc<Provider>>,
    /// Nothing will be called, so no key is needed.
    pub is_dry: bool,
}

impl Default for Registry {
    fn default() -> Self {
        Self {
            bundled: toml::from_str(include_str!("../data/providers.toml"))
                .expect("the bundled providers are valid"),
            provider_settings: BTreeMap::new(),
            model_settings: BTreeMap::new(),
            providers: BTreeMap::new(),
            is_dry: false,
        }
    }
}

impl Registry {
    /// Adds providers and models, or overrides the keys that it gives for known ones.
    pub fn configure(
        &mut self,
        providers: BTreeMap<String, ProviderSettings>,
        models: BTreeMap<String, ModelSettings>,
    ) -> Result<()> {
        for (name, settings) in providers {
            let known = self.provider_settings.entry(name.to_lowercase()).or_default();
            *known = settings.over(known.clone());
        }
        for (id, settings) in models {
            let section = format!("[models.\"{id}\"] in factory.toml");
            let (provider, name) = self.split(&id).with_context(|| section.clone())?;
            ensure!(
                !settings.price.as_ref().is_some_and(|price| price.has_tier_without_threshold()),
                "{section}: its `long_context` price has no threshold\nhint: add `above = TOKENS` to it"
            );
            let id = self.spelling(&provider, name);
            let known = self.model_settings.entry(id).or_default();
            *known = settings.over(known.clone());
        }
        Ok(())
    }

    /// A model that is ready to call: its provider has an address and, if it needs one, a key.
    pub fn model(&mut self, id: &str, effort: Option<&str>) -> Result<Model> {
        let mut model = self.describe(id)?;
        if !self.is_dry {
            model.provider.check_key()?;
        }
        let effort =
            effort.or(model.settings.effort.as_deref()).map(|effort| effort.trim().to_lowercase());
        if let Some(effort) = effort.filter(|effort| effort != DEFAULT_EFFORT) {
            let allowed: Vec<&str> = match &model.settings.efforts {
                _ if model.dialect.never_reasons => Vec::new(),
                Some(efforts) => efforts.iter().map(String::as_str).collect(),
                None => EFFORTS.to_vec(),
            };
            ensure!(
                allowed.contains(&effort.as_str()),
                "{id} does not take the effort `{effort}`\nhint: choose from {}, or set its `efforts` in factory.toml",
                [allowed.as_slice(), &[DEFAULT_EFFORT]].concat().join(", ")
            );
            model.dialect.effort = Some(effort);
        }
        Ok(model)
    }

    /// What is known of a model, whether or not there is a key for it.
    pub fn describe(&mut self, id: &str) -> Result<Model> {
        let (provider, name) = self.split(id)?;
        let id = self.spelling(&provider, name);
        let name = id[provider.len() + 1..].to_owned();
        let provider = self.provider(&provider)?;
        let own = self.model_settings.get(&id).cloned().unwrap_or_default();
        let sent_as = own.id.clone().unwrap_or(name.clone());
        let listed = catalog::entry(&sent_as).or_else(|| catalog::entry(&name));
        let settings = own.over(listed.cloned().unwrap_or_default());
        // A deployment's own name says nothing of the listed model behind it.
        let telling = if catalog::entry(&sent_as).is_some() { &sent_as } else { &name };
        let family =
            settings.family.as_deref().map_or_else(|| catalog::family(telling), str::to_lowercase);

        // A name that the catalog lacks, at another address, is some other server's own model.
        let is_stranger = provider.is_moved && listed.is_none();
        let protocol = settings.protocol.or(provider.settings.protocol).unwrap_or_default();
        let chose_protocol = settings.protocol.is_some()
            || self.provider_settings.get(&provider.name).is_some_and(|own| own.protocol.is_some());
        let protocol = if is_stranger && protocol == Protocol::Responses && !chose_protocol {
            Protocol::Chat
        } else {
            protocol
        };
        let pricing = match &settings.price {
            Some(price) => Pricing::Own(price.clone()),
            None if is_stranger => Pricing::Unknown,
            None => {
                Pricing::listed(provider.settings.prices.as_deref(), provider.address(), &sent_as)
            }
        };
        let bodies = [&provider.settings.body, &settings.body];
        let dialect = Dialect {
            protocol,
            model: sent_as,
            output_limit: settings.max_output_tokens,
            never_reasons: settings.reasoning == Some(false),
            refuses_temperature: settings.takes_temperature == Some(false),
            thinking_budget: settings.thinking_budget.unwrap_or(false),
            free_form_tools: settings.free_form_tools.unwrap_or(false),
            cache_breakpoints: matches!(protocol, Protocol::Anthropic | Protocol::Chat)
                && settings
                    .cache_breakpoints
                    .unwrap_or(protocol == Protocol::Anthropic || family == "claude"),
            completion_tokens_field: family == "gpt" && listed.is_some(),
            extra_fields: bodies.into_iter().flatten().flat_map(Clone::clone).collect(),
            omitted_fields: provider.settings.omit.clone().unwrap_or_default(),
            ..Dialect::default()
        };
        Ok(Model {
            provider,
            name,
            family,
            dialect,
            pricing,
            settings,
            calibration: Calibration::default(),
            usage_option: UsageOption::default(),
        })
    }

    /// For a model that another tool called: the user's price for it, or else a listed one.
    pub fn pricing(&self, spelling: &str) -> Pricing {
        let identity = Identity::of(spelling);
        let is_it = |id: &str| Identity::of(id).model == identity.model;
        let mut own: Vec<_> = self.model_settings.iter().filter(|(id, _)| is_it(id)).collect();
        own.sort_by_key(|(id, _)| Identity::of(id).provider != identity.provider);
        if let Some(price) = own.into_iter().find_map(|(_, settings)| settings.price.clone()) {
            return Pricing::Own(price);
        }
        let listed = |provider: Option<&str>, model: &str| {
            let table = self.bundled.get(provider?).and_then(|known| known.prices.as_deref());
            Some(Pricing::listed(table.or(provider), "", model))
                .filter(|found| found.rates().is_some())
        };
        let as_spelled = spelling.split_once('/').map_or(spelling, |(_, name)| name);
        listed(identity.provider.as_deref(), as_spelled)
            .or_else(|| listed(identity.maker(), &identity.model))
            .unwrap_or(Pricing::Unknown)
    }

    /// The catalog's models and the user's, in order.
    pub fn model_ids(&self) -> Vec<String> {
        let mut ids: Vec<String> =
            catalog::CATALOG.keys().chain(self.model_settings.keys()).cloned().collect();
        ids.sort();
        ids.dedup();
        ids
    }

    pub fn provider_names(&self) -> Vec<String> {
        let added = self.provider_settings.keys().filter(|name| !self.bundled.contains_key(*name));
        self.bundled.keys().chain(added).cloned().collect()
    }

    pub fn provider(&mut self, name: &str) -> Result<Arc<Provider>> {
        self.check_provider(name)?;
        if !self.providers.contains_key(name) {
            let [own, bundled] = [&self.provider_settings, &self.bundled]
                .map(|all| all.get(name).cloned().unwrap_or_default());
            self.providers.insert(name.to_owned(), Arc::new(Provider::new(name, own, bundled)?));
        }
        Ok(self.providers[name].clone())
    }

    fn check_provider(&self, name: &str) -> Result<()> {
        let known = self.provider_names();
        if !known.iter().any(|known| known == name) {
            let remedy = factory_input::suggest(name, known.iter().map(String::as_str));
            bail!(
                "unknown provider `{name}`\nhint: {remedy} (or add [providers.{name}] to factory.toml)"
            );
        }
        Ok(())
    }

    fn split<'a>(&self, id: &'a str) -> Result<(String, &'a str)> {
        let parts = id.trim().split_once('/').filter(|(_, name)| !name.is_empty());
        let (provider, name) = parts.with_context(|| {
            format!("the model `{id}` names no provider\nhint: write it as PROVIDER/MODEL")
        })?;
        self.check_provider(&provider.to_lowercase())?;
        Ok((provider.to_lowercase(), name))
    }

    /// A known model's own spelling, so that letter case does not split its results in two.
    fn spelling(&self, provider: &str, name: &str) -> String {
        let typed = format!("{provider}/{name}");
        let mut known = catalog::CATALOG.keys().chain(self.model_settings.keys());
        known.find(|id| id.eq_ignore_ascii_case(&typed)).cloned().unwrap_or(typed)
    }
}
