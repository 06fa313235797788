# For Slack servers. This pack only tightens.
rules:
  - name: slack-no-mass-mentions
    tools: &posts [slack_post_message, slack_reply_to_thread, slack_send_message, conversations_add_message]
    when: >-
      [args.?text.orValue(""), args.?message.orValue(""), args.?payload.orValue("")]
      .exists(text, text.matches(r"(?i)(<!|\B@)(channel|here|everyone)\b"))
    action: deny
    message: Do not notify a whole channel. Mention the people who need to know.

  - name: slack-no-secrets-posted
    tools: *posts
    when: has_secret(args)
    action: deny
    message: The message holds what looks like a token or a private key. Take it out.

  - name: slack-no-floods
    tools: *posts
    budget: { max: 30, window: 1h, per: key }
    dedupe: 5m
