//! The flags that choose a model.

use std::num::{NonZeroU8, NonZeroU32};

use anyhow::{Context as _, ensure};
use url::Url;

use crate::analysis::eval::{Api, Cache, Model, Settings};
use crate::cli::Context;
use crate::units::Span;

#[derive(clap::Args)]
#[command(next_help_heading = "The model")]
pub struct ModelArgs {
    /// openai:NAME, for any OpenAI-compatible server, or anthropic:NAME. The key is read from OPENAI_API_KEY or ANTHROPIC_API_KEY
    #[arg(long, value_name = "API:NAME", value_parser = choice)]
    pub model: Option<Choice>,
    /// The API's base URL, such as http://localhost:11434/v1 [default: OPENAI_BASE_URL or ANTHROPIC_BASE_URL, or else the maker's]
    #[arg(long, value_name = "URL", requires = "model")]
    model_url: Option<String>,
    /// The most tokens in one reply; a reply that reaches this is incomplete
    #[arg(long, value_name = "N", default_value = "4096")]
    max_tokens: NonZeroU32,
    /// The most requests at once
    #[arg(long, value_name = "N", default_value = "4")]
    pub concurrency: NonZeroU8,
    /// How long to wait for one reply
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    timeout: Span,
}

#[derive(Clone)]
pub struct Choice {
    api: Api,
    name: String,
    /// As it was typed.
    pub label: String,
}

impl ModelArgs {
    pub fn open(&self, choice: &Choice, context: &Context) -> anyhow::Result<Model> {
        let [key_variable, url_variable, makers_url] = choice.api.environment();
        let variable = |name| Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty());
        let (key, url) = (variable(key_variable), self.model_url.clone().or_else(|| variable(url_variable)));
        ensure!(key.is_some() || url.is_some(), "set {key_variable}, or name a server of your own with --model-url");
        let url = Url::parse(url.as_deref().unwrap_or(makers_url)).ok();
        let url = url.filter(|url| ["http", "https"].contains(&url.scheme()));
        let settings = Settings {
            api: choice.api,
            name: choice.name.clone(),
            url: url.context("the model's URL must start with http:// or https://")?,
            key,
            max_tokens: self.max_tokens.get(),
            timeout: self.timeout.0,
        };
        let folder = context.state()?.join("eval");
        Model::new(settings, Cache::open(folder.clone()).with_context(|| format!("can't use {}", folder.display()))?)
    }
}

fn choice(text: &str) -> Result<Choice, &'static str> {
    let (api, name) = match text.split_once(':').filter(|(_, name)| !name.is_empty()) {
        Some(("openai", name)) => (Api::OpenAi, name),
        Some(("anthropic", name)) => (Api::Anthropic, name),
        _ => {
            return Err("write openai:NAME or anthropic:NAME; Ollama, llama.cpp and vLLM are openai, with --model-url");
        }
    };
    Ok(Choice { api, name: name.into(), label: text.into() })
}
