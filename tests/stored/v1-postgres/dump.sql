CREATE TABLE public.approval_arguments (
    id text NOT NULL,
    bytes bigint NOT NULL,
    arguments text NOT NULL
);
CREATE TABLE public.approvals (
    id text NOT NULL,
    place bigint NOT NULL,
    binding text NOT NULL,
    caller text NOT NULL,
    pin text NOT NULL,
    state text NOT NULL,
    body text NOT NULL,
    withdrawn bigint DEFAULT 0 NOT NULL,
    due bigint,
    untold bigint NOT NULL,
    revision bigint NOT NULL,
    expires bigint NOT NULL
);
CREATE TABLE public.blob_chunks (
    blob_id text NOT NULL,
    place bigint NOT NULL,
    chunk bytea NOT NULL
);
CREATE TABLE public.blobs (
    id text NOT NULL,
    meta text,
    tally text NOT NULL,
    bytes bigint NOT NULL,
    expires bigint NOT NULL
);
CREATE TABLE public.budgets (
    id text NOT NULL,
    rule text NOT NULL,
    scope text NOT NULL,
    used text NOT NULL,
    most text NOT NULL,
    window_ms bigint NOT NULL,
    tally text NOT NULL,
    expires bigint NOT NULL
);
CREATE TABLE public.charges (
    budget text NOT NULL,
    slot bigint NOT NULL,
    latest bigint NOT NULL,
    amount text NOT NULL
);
CREATE TABLE public.freezes (
    id text NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.grants (
    id text NOT NULL,
    caller text NOT NULL,
    pin text NOT NULL,
    calls_left bigint NOT NULL,
    body text NOT NULL,
    expires bigint NOT NULL
);
CREATE TABLE public.history (
    id text NOT NULL,
    upstream text NOT NULL,
    tool text NOT NULL,
    started bigint NOT NULL,
    succeeded bigint,
    is_first bigint NOT NULL,
    tally text NOT NULL,
    expires bigint NOT NULL
);
CREATE TABLE public.journal (
    stream text NOT NULL,
    seq bigint NOT NULL,
    kind text NOT NULL,
    call text,
    "time" bigint NOT NULL,
    line text NOT NULL
);
CREATE TABLE public.journal_streams (
    stream text NOT NULL,
    seq bigint NOT NULL
);
CREATE TABLE public.keys (
    name text NOT NULL,
    hash bytea NOT NULL,
    prefix text NOT NULL,
    caller text NOT NULL,
    created bigint NOT NULL,
    expires bigint,
    revoked bigint,
    requests bigint NOT NULL,
    last_used bigint,
    revision bigint NOT NULL
);
CREATE TABLE public.listed_upstreams (
    upstream text NOT NULL
);
CREATE TABLE public.migrations (
    version bigint NOT NULL
);
CREATE TABLE public.pins (
    id text NOT NULL,
    upstream text NOT NULL,
    name text NOT NULL,
    digest bytea NOT NULL,
    definition text NOT NULL,
    class text NOT NULL,
    floor text NOT NULL,
    accepted_digest bytea,
    accepted_definition text,
    listed bigint NOT NULL,
    changed bigint NOT NULL
);
CREATE TABLE public.repeats (
    id text NOT NULL,
    call_id text NOT NULL,
    state text NOT NULL,
    moment bigint NOT NULL,
    revision bigint NOT NULL,
    tally text NOT NULL,
    bytes bigint NOT NULL,
    expires bigint NOT NULL,
    reply text
);
CREATE TABLE public.revisions (
    topic bigint NOT NULL,
    revision bigint NOT NULL
);
CREATE TABLE public.secrets (
    name text NOT NULL,
    secret bytea NOT NULL
);
CREATE TABLE public.spent_tokens (
    id text NOT NULL,
    tally text NOT NULL,
    expires bigint NOT NULL
);
CREATE TABLE public.tallies (
    name text NOT NULL,
    entries bigint NOT NULL,
    bytes bigint NOT NULL
);
CREATE TABLE public.tasks (
    id text NOT NULL,
    caller text NOT NULL,
    tool text NOT NULL,
    call_id text NOT NULL,
    tally text NOT NULL,
    expires bigint NOT NULL
);
INSERT INTO public.approvals VALUES ('ap_g0exd081703j', 2, '0a7ba0884aece4d25e9750ad24bc1b1478c4ffabc3eddcc0c4ab729e6b65e59f', 'studio-bot', '9da47d788e41726928c4d65e1a964bdd3aa77708d918a6cfa82cbc1d337d39f5', 'done', '{"id":"ap_g0exd081703j","state":"done","key":"studio-bot","owner":"dana","upstream":"studio","tool":"publish_video","tool_digest":"1e4c6f28059372a2497a4107e67ccb0164e707f341bfe0687356a61465f7ccf5","description":"Publish a video on the channel and notify its subscribers. This cannot be undone.","class":"irreversible","preview":"{\"video_id\":\"vid_2\",\"title\":\"Locks\",\"privacy\":\"public\"}","need":{"rules":[],"by_class":true,"messages":[],"budgets":[],"approvers":[]},"votes":[{"person":"operator","groups":[],"keys":[],"at_client":false,"grant":null,"time":"2027-01-04T15:47:04.698029072Z"}],"grant":null,"denial":null,"call_id":"d2w5gzq56axayh4spcfz","ran_before":null,"opened":"2027-01-04T15:47:04.430153279Z","expires":"2027-01-04T16:02:04.430153279Z","since":"2027-01-04T15:47:04.739271769Z"}', 0, NULL, 3, 5, 1799164024739271);
INSERT INTO public.budgets VALUES ('7072c0cb8982bcc6e3635902b44eb6cec316c63857cc55a24445a82086136219', 'render-seconds', 'key=studio-bot', '70', '100', 3110400000000, 'budgets:921019affd04fa83c86b74c3f55fac2e297057acfa74a1f1a6240af1e3429ee2', 4909477624367907);
INSERT INTO public.charges VALUES ('7072c0cb8982bcc6e3635902b44eb6cec316c63857cc55a24445a82086136219', 1797811200000000, 1799077624367907, '70');
INSERT INTO public.freezes VALUES ('18bc7e661d4dadf71124aced776bbdeee5a0156f474d4ff70f307a23d06e6c7d', '{"scope":{"key":"stopped","upstream":null},"reason":null,"by":"operator","since":"2027-01-04T15:47:04.751212743Z"}');
INSERT INTO public.journal VALUES ('8f8ad28eb823', 1, 'segment', NULL, 1799077622218256, '{"seq":1,"at":1799077622218256,"segment":{"previous":"00000000000000000000000000000000","stream":"8f8ad28eb823","version":1},"hash":"449429769cde017f9487efbae88d5d6a"}');
INSERT INTO public.journal VALUES ('8f8ad28eb823', 2, 'event', NULL, 1799077622222144, '{"seq":2,"at":1799077622222144,"event":"key_created","actor":"operator","details":{"created":"2027-01-04T15:47:02.207103Z","expires":null,"groups":[],"last_used":null,"name":"retired","owner":null,"plan":"default","prefix":"tg_75700f6c","requests":0,"revoked":null,"role":"agent","with_key":null},"hash":"2950ceead98a923bd7d5dbeb02e39e8a"}');
INSERT INTO public.journal VALUES ('8f8ad28eb823', 3, 'event', NULL, 1799077622252817, '{"seq":3,"at":1799077622252817,"event":"key_revoked","actor":"operator","details":{"created":"2027-01-04T15:47:02.207103Z","expires":null,"groups":[],"last_used":null,"name":"retired","owner":null,"plan":"default","prefix":"tg_75700f6c","requests":0,"revoked":"2027-01-04T15:47:02.249892Z","role":"agent","took_back":{"grants":[],"votes_on":[]},"with_key":null},"hash":"084b27ae8d5d4090e36381ab6acbdd01"}');
INSERT INTO public.journal VALUES ('8f8ad28eb823', 4, 'event', NULL, 1799077622272987, '{"seq":4,"at":1799077622272987,"event":"key_created","actor":"operator","details":{"created":"2027-01-04T15:47:02.271885Z","expires":null,"groups":["editors"],"last_used":null,"name":"studio-bot","owner":"dana","plan":"default","prefix":"tg_5145c1d3","requests":0,"revoked":null,"role":"agent","with_key":null},"hash":"453604d32ca77c38229b3b58a3b79e05"}');
INSERT INTO public.journal VALUES ('8f8ad28eb823', 5, 'event', NULL, 1799077622292488, '{"seq":5,"at":1799077622292488,"event":"key_created","actor":"operator","details":{"created":"2027-01-04T15:47:02.289697Z","expires":null,"groups":[],"last_used":null,"name":"stopped","owner":null,"plan":"default","prefix":"tg_d0aa2f41","requests":0,"revoked":null,"role":"agent","with_key":null},"hash":"f19200828e96d85c3ba955b7db59d771"}');
INSERT INTO public.journal VALUES ('8f8ad28eb823', 6, 'call', 'd2w5gzm36axayh4spcft', 1799077624332087, '{"seq":6,"at":1799077624333442,"call":"d2w5gzm36axayh4spcft","time":"2027-01-04T15:47:04.332087Z","key":"studio-bot","peer":"127.0.0.1","upstream":"studio","method":"tools/list","own":true,"hash":"c8b2c4655a954d28df84bf8b61ec0132"}');
INSERT INTO public.journal VALUES ('8f8ad28eb823', 7, 'end', 'd2w5gzm36axayh4spcft', 1799077624345963, '{"seq":7,"at":1799077624345963,"end":"d2w5gzm36axayh4spcft","outcome":"ok","us":8004,"bytes":1532,"hash":"e262256d4ced0b0d17fa6d89554f01c2"}');
INSERT INTO public.journal VALUES ('8f8ad28eb823', 8, 'call', 'd2w5gzm2yaxayh4spcfs', 1799077624331996, '{"seq":8,"at":1799077624345963,"call":"d2w5gzm2yaxayh4spcfs","time":"2027-01-04T15:47:04.331996Z","key":"studio-bot","peer":"127.0.0.1","upstream":"studio","method":"tools/call","tool":"list_videos","class":"read","arguments":{},"hash":"c686c9a37f85d5f6f518e3eabd123e5f"}');
INSERT INTO public.journal VALUES ('8f8ad28eb823', 9, 'end', 'd2w5gzm2yaxayh4spcfs', 1799077624372213, '{"seq":9,"at":1799077624372213,"end":"d2w5gzm2yaxayh4spcfs","outcome":"ok","us":14456,"upstream_us":452,"bytes":163,"hash":"9b392bfee528bbdae69936e368547292"}');
INSERT INTO public.journal VALUES ('8f8ad28eb823', 10, 'call', 'd2w5gzmbyaxayh4spcfv', 1799077624367637, '{"seq":10,"at":1799077624372213,"call":"d2w5gzmbyaxayh4spcfv","time":"2027-01-04T15:47:04.367637Z","key":"studio-bot","peer":"127.0.0.1","upstream":"studio","method":"tools/call","tool":"create_render","class":"write","arguments":{"video_id":"vid_2","seconds":70},"hash":"b637829c886b694ad1ceb01c889208ff"}');
INSERT INTO public.journal VALUES ('8f8ad28eb823', 11, 'end', 'd2w5gzmbyaxayh4spcfv', 1799077624380914, '{"seq":11,"at":1799077624380914,"end":"d2w5gzmbyaxayh4spcfv","outcome":"ok","us":4855,"upstream_us":255,"bytes":126,"hash":"25ac26e1a1b33133b0cae486a74d469f"}');
INSERT INTO public.journal VALUES ('8f8ad28eb823', 12, 'call', 'd2w5gzmhpaxayh4spcfw', 1799077624390385, '{"seq":12,"at":1799077624391592,"call":"d2w5gzmhpaxayh4spcfw","time":"2027-01-04T15:47:04.390385Z","key":"studio-bot","peer":"127.0.0.1","upstream":"studio","method":"tools/call","tool":"create_render","class":"write","outcome":"invalid","us":150,"bytes":0,"error":"Not run: the arguments do not fit create_render.","arguments":{"video_id":"vid_2","seconds":"x"},"notes":[{"error":"`args.seconds` is a string, not a number","note":"condition_error","rule":"render-seconds"},{"errors":[{"expected":"integer","field":"seconds","got":"string \"x\"","kind":"wrong_type"}],"note":"schema"}],"hash":"873051cbba91ba94cd4d5c6880111a63"}');
INSERT INTO public.journal VALUES ('8f8ad28eb823', 13, 'call', 'd2w5gzmppaxayh4spcfx', 1799077624410782, '{"seq":13,"at":1799077624412247,"call":"d2w5gzmppaxayh4spcfx","time":"2027-01-04T15:47:04.410782Z","key":"studio-bot","peer":"127.0.0.1","upstream":"studio","method":"tools/call","tool":"create_render","class":"write","rule":"render-seconds","outcome":"limited","us":1262,"bytes":0,"error":"Not run: create_render would go over the budget render-seconds: it needs 31, and 30 of 100 per 36000d is left.","arguments":{"video_id":"vid_2","seconds":31},"hash":"a16ef00d860be470146bfbcffbc132b6"}');
INSERT INTO public.journal VALUES ('8f8ad28eb823', 14, 'call', 'd2w5gzmvpaxayh4spcfy', 1799077624430153, '{"seq":14,"at":1799077624531219,"call":"d2w5gzmvpaxayh4spcfy","time":"2027-01-04T15:47:04.430153Z","key":"studio-bot","peer":"127.0.0.1","upstream":"studio","method":"tools/call","tool":"publish_video","class":"irreversible","approval_id":"ap_g0exd081703j","outcome":"pending","us":100965,"bytes":0,"error":"Not run: publish_video needs human approval and nobody has decided yet.","arguments":{"video_id":"vid_2","title":"Locks","privacy":"public"},"hash":"ab3cb85b485e65223c81acaafe81e040"}');
INSERT INTO public.journal VALUES ('53831e35d840', 1, 'segment', NULL, 1799077624701662, '{"seq":1,"at":1799077624701662,"segment":{"previous":"00000000000000000000000000000000","stream":"53831e35d840","version":1},"hash":"9ac9f0dd672466973f623b873b04576e"}');
INSERT INTO public.journal VALUES ('53831e35d840', 2, 'event', NULL, 1799077624702303, '{"seq":2,"at":1799077624702303,"event":"approval_approved","actor":"operator","details":{"approval_id":"ap_g0exd081703j","at_client":false,"key":"studio-bot","state":"approved","tool":"publish_video","upstream":"studio","with_key":null},"hash":"ec4f8315693a32e3dddb2f147a5d2465"}');
INSERT INTO public.journal VALUES ('53831e35d840', 3, 'event', NULL, 1799077624754561, '{"seq":3,"at":1799077624754561,"event":"frozen","actor":"operator","details":{"by":"operator","reason":null,"scope":{"key":"stopped","upstream":null},"since":"2027-01-04T15:47:04.751212743Z","with_key":null},"hash":"19053a811e4c95efdbcb2062bc94c3c5"}');
INSERT INTO public.journal VALUES ('8f8ad28eb823', 15, 'call', 'd2w5gzq6paxayh4spcg0', 1799077624730784, '{"seq":15,"at":1799077624730852,"call":"d2w5gzq6paxayh4spcg0","time":"2027-01-04T15:47:04.730784Z","key":"studio-bot","peer":"127.0.0.1","upstream":"studio","method":"tools/list","own":true,"hash":"7f92d01f7c1257dbf1dc534167871268"}');
INSERT INTO public.journal VALUES ('8f8ad28eb823', 16, 'end', 'd2w5gzq6paxayh4spcg0', 1799077624734437, '{"seq":16,"at":1799077624734437,"end":"d2w5gzq6paxayh4spcg0","outcome":"ok","us":477,"bytes":1532,"hash":"c71b8033cd65116fd60e8a20871214f2"}');
INSERT INTO public.journal VALUES ('8f8ad28eb823', 17, 'call', 'd2w5gzq56axayh4spcfz', 1799077624724735, '{"seq":17,"at":1799077624734437,"call":"d2w5gzq56axayh4spcfz","time":"2027-01-04T15:47:04.724735Z","key":"studio-bot","peer":"127.0.0.1","upstream":"studio","method":"tools/call","tool":"publish_video","class":"irreversible","approval_id":"ap_g0exd081703j","arguments":{"video_id":"vid_2","title":"Locks","privacy":"public"},"hash":"ee89de2f71d3c2bca4bd5f83a2d39fe1"}');
INSERT INTO public.journal VALUES ('8f8ad28eb823', 18, 'end', 'd2w5gzq56axayh4spcfz', 1799077624780898, '{"seq":18,"at":1799077624780898,"end":"d2w5gzq56axayh4spcfz","outcome":"ok","us":16000,"upstream_us":3511,"bytes":126,"hash":"a8cb993f0cc442292cc95027a1f4f8ad"}');
INSERT INTO public.journal_streams VALUES ('53831e35d840', 3);
INSERT INTO public.journal_streams VALUES ('8f8ad28eb823', 18);
INSERT INTO public.keys VALUES ('retired', '\x95d09fb44d23fb90847f8b69d23c8b8586aa0fa1f9b77cc1efef6e77743d8984', 'tg_75700f6c', '{"key":"retired","owner":null,"groups":[],"scopes":[],"plan":"default","role":"agent"}', 1799077622207103, NULL, 1799077622249892, 0, NULL, 2);
INSERT INTO public.keys VALUES ('stopped', '\x9b9fdcf2cb29c3980b790bf8d0defc83aeec3f5410ccde810e23bb66eb0b987f', 'tg_d0aa2f41', '{"key":"stopped","owner":null,"groups":[],"scopes":[],"plan":"default","role":"agent"}', 1799077622289697, NULL, NULL, 0, NULL, 4);
INSERT INTO public.keys VALUES ('studio-bot', '\xa5800ef7c08a03cdb1704ca5d7f0a3748503f1919b6a48ca086a5d40f324c37f', 'tg_5145c1d3', '{"key":"studio-bot","owner":"dana","groups":["editors"],"scopes":[],"plan":"default","role":"agent"}', 1799077622271885, NULL, NULL, 6, 1799077624829535, 3);
INSERT INTO public.listed_upstreams VALUES ('studio');
INSERT INTO public.migrations VALUES (1);
INSERT INTO public.pins VALUES ('965cefbc398e8c85a87544edfbe368c078766cf9b0ed9667776c45da774d754a', 'studio', 'create_render', '\x47ddb99e1c29050b1b6cbc92282cd7eccec5c81946728d8281a2f309539727a0', '{"annotations":{"destructiveHint":false,"readOnlyHint":false},"description":"Render a new draft of a video. Each second of output uses one credit.","inputSchema":{"properties":{"seconds":{"description":"The draft''s length.","maximum":600,"minimum":1,"type":"integer"},"video_id":{"description":"An id from list_videos.","type":"string"}},"required":["video_id","seconds"],"type":"object"},"name":"create_render"}', '"write"', '"write"', '\x47ddb99e1c29050b1b6cbc92282cd7eccec5c81946728d8281a2f309539727a0', '{"annotations":{"destructiveHint":false,"readOnlyHint":false},"description":"Render a new draft of a video. Each second of output uses one credit.","inputSchema":{"properties":{"seconds":{"description":"The draft''s length.","maximum":600,"minimum":1,"type":"integer"},"video_id":{"description":"An id from list_videos.","type":"string"}},"required":["video_id","seconds"],"type":"object"},"name":"create_render"}', 1, 1799077624340596);
INSERT INTO public.pins VALUES ('df9f4400ff6dde98651392a6c855400b40998abdf54c5099ddd9c0eaed86cc83', 'studio', 'get_transcript', '\xabc8069423957ff9adaa9b8862f162d248a1b6cc9127df737a0fcc7d59ee086c', '{"annotations":{"readOnlyHint":true},"description":"Get a video''s whole transcript, one line per caption. Long videos have very long ones.","inputSchema":{"properties":{"video_id":{"description":"An id from list_videos.","type":"string"}},"required":["video_id"],"type":"object"},"name":"get_transcript"}', '"read"', '"read"', '\xabc8069423957ff9adaa9b8862f162d248a1b6cc9127df737a0fcc7d59ee086c', '{"annotations":{"readOnlyHint":true},"description":"Get a video''s whole transcript, one line per caption. Long videos have very long ones.","inputSchema":{"properties":{"video_id":{"description":"An id from list_videos.","type":"string"}},"required":["video_id"],"type":"object"},"name":"get_transcript"}', 1, 1799077624340596);
INSERT INTO public.pins VALUES ('eb61dafdbad8dcbaba366b370a38dc62eef32b9f8c32cb23fbcf83ff7cfe0e5b', 'studio', 'list_videos', '\x75955a59c2d17db4038912e62e365dfeaa1b3b6a087d8fe866c2c29c6a0ef33f', '{"annotations":{"readOnlyHint":true},"description":"List the studio''s videos with their ids, titles and lengths. Free.","inputSchema":{"properties":{},"type":"object"},"name":"list_videos"}', '"read"', '"read"', '\x75955a59c2d17db4038912e62e365dfeaa1b3b6a087d8fe866c2c29c6a0ef33f', '{"annotations":{"readOnlyHint":true},"description":"List the studio''s videos with their ids, titles and lengths. Free.","inputSchema":{"properties":{},"type":"object"},"name":"list_videos"}', 1, 1799077624340596);
INSERT INTO public.pins VALUES ('9da47d788e41726928c4d65e1a964bdd3aa77708d918a6cfa82cbc1d337d39f5', 'studio', 'publish_video', '\xb9a95b9bf9b1258e1ec85034356681c8bdf83565df9736d1517560dbb9e65050', '{"annotations":{"destructiveHint":true,"readOnlyHint":false},"description":"Publish a video on the channel and notify its subscribers. This cannot be undone.","inputSchema":{"properties":{"privacy":{"default":"private","description":"Who can watch.","enum":["private","public"]},"title":{"description":"The title that viewers see.","type":"string"},"video_id":{"description":"An id from list_videos.","type":"string"}},"required":["video_id","title"],"type":"object"},"name":"publish_video"}', '"irreversible"', '"irreversible"', '\xb9a95b9bf9b1258e1ec85034356681c8bdf83565df9736d1517560dbb9e65050', '{"annotations":{"destructiveHint":true,"readOnlyHint":false},"description":"Publish a video on the channel and notify its subscribers. This cannot be undone.","inputSchema":{"properties":{"privacy":{"default":"private","description":"Who can watch.","enum":["private","public"]},"title":{"description":"The title that viewers see.","type":"string"},"video_id":{"description":"An id from list_videos.","type":"string"}},"required":["video_id","title"],"type":"object"},"name":"publish_video"}', 1, 1799077624340596);
INSERT INTO public.repeats VALUES ('a5ab60ca1be66d110f730d8b690b7aa726ecbb72dc6ede3b47b0e42920db9b35', 'd2w5gzq56axayh4spcfz', 'abandoned', 1799077624738296, 2, 'repeats:a4f088b41a23846033a1b96dd575dc4da607c18da6553f9c2407d6f5d5e17bfe', 0, 1799077624738296, NULL);
INSERT INTO public.revisions VALUES (0, 4);
INSERT INTO public.revisions VALUES (3, 1);
INSERT INTO public.revisions VALUES (4, 2);
INSERT INTO public.revisions VALUES (2, 5);
INSERT INTO public.revisions VALUES (1, 1);
INSERT INTO public.secrets VALUES ('seal', '\xe99125027e0f35979f05166fffaf303412d221e04e4d2f5fd8e1fc76597ba60d');
INSERT INTO public.tallies VALUES ('keys', 3, 0);
INSERT INTO public.tallies VALUES ('budgets:921019affd04fa83c86b74c3f55fac2e297057acfa74a1f1a6240af1e3429ee2', 1, 0);
INSERT INTO public.tallies VALUES ('repeats:a4f088b41a23846033a1b96dd575dc4da607c18da6553f9c2407d6f5d5e17bfe', 1, 0);
ALTER TABLE ONLY public.approval_arguments
    ADD CONSTRAINT approval_arguments_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.approvals
    ADD CONSTRAINT approvals_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.approvals
    ADD CONSTRAINT approvals_place_key UNIQUE (place);
ALTER TABLE ONLY public.blob_chunks
    ADD CONSTRAINT blob_chunks_pkey PRIMARY KEY (blob_id, place);
ALTER TABLE ONLY public.blobs
    ADD CONSTRAINT blobs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.budgets
    ADD CONSTRAINT budgets_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.charges
    ADD CONSTRAINT charges_pkey PRIMARY KEY (budget, slot);
ALTER TABLE ONLY public.freezes
    ADD CONSTRAINT freezes_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.grants
    ADD CONSTRAINT grants_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.history
    ADD CONSTRAINT history_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.journal
    ADD CONSTRAINT journal_pkey PRIMARY KEY (stream, seq);
ALTER TABLE ONLY public.journal_streams
    ADD CONSTRAINT journal_streams_pkey PRIMARY KEY (stream);
ALTER TABLE ONLY public.keys
    ADD CONSTRAINT keys_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.listed_upstreams
    ADD CONSTRAINT listed_upstreams_pkey PRIMARY KEY (upstream);
ALTER TABLE ONLY public.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY public.pins
    ADD CONSTRAINT pins_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.repeats
    ADD CONSTRAINT repeats_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.revisions
    ADD CONSTRAINT revisions_pkey PRIMARY KEY (topic);
ALTER TABLE ONLY public.secrets
    ADD CONSTRAINT secrets_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.spent_tokens
    ADD CONSTRAINT spent_tokens_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.tallies
    ADD CONSTRAINT tallies_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.tasks
    ADD CONSTRAINT tasks_pkey PRIMARY KEY (id);
CREATE INDEX approvals_binding ON public.approvals USING btree (binding, place);
CREATE INDEX approvals_due ON public.approvals USING btree (due) WHERE (due IS NOT NULL);
CREATE INDEX approvals_expires ON public.approvals USING btree (expires);
CREATE INDEX approvals_revision ON public.approvals USING btree (revision);
CREATE INDEX approvals_state ON public.approvals USING btree (state, place);
CREATE INDEX approvals_untold ON public.approvals USING btree (place) WHERE (untold > 0);
CREATE INDEX blobs_expires ON public.blobs USING btree (expires);
CREATE INDEX blobs_tally ON public.blobs USING btree (tally, expires);
CREATE INDEX budgets_expires ON public.budgets USING btree (expires);
CREATE INDEX charges_latest ON public.charges USING btree (budget, latest);
CREATE INDEX grants_expires ON public.grants USING btree (expires);
CREATE INDEX grants_pin ON public.grants USING btree (pin);
CREATE INDEX history_expires ON public.history USING btree (expires);
CREATE INDEX history_tally ON public.history USING btree (tally);
CREATE INDEX journal_by_call ON public.journal USING btree (call);
CREATE INDEX journal_by_time ON public.journal USING btree ("time", stream, seq);
CREATE INDEX keys_revision ON public.keys USING btree (revision);
CREATE INDEX pins_upstream ON public.pins USING btree (upstream);
CREATE INDEX repeats_expires ON public.repeats USING btree (expires);
CREATE INDEX repeats_revision ON public.repeats USING btree (revision);
CREATE INDEX spent_tokens_expires ON public.spent_tokens USING btree (expires);
CREATE INDEX tasks_expires ON public.tasks USING btree (expires);
ALTER TABLE ONLY public.approval_arguments
    ADD CONSTRAINT approval_arguments_id_fkey FOREIGN KEY (id) REFERENCES public.approvals(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.blob_chunks
    ADD CONSTRAINT blob_chunks_blob_id_fkey FOREIGN KEY (blob_id) REFERENCES public.blobs(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.charges
    ADD CONSTRAINT charges_budget_fkey FOREIGN KEY (budget) REFERENCES public.budgets(id) ON DELETE CASCADE;
