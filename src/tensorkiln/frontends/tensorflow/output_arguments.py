"""The ops that have several output arguments, and their names in order.

A function refers to an output by its argument's name. The OpDef would give its place, but a
GraphDef lists no OpDefs, and an older SavedModel only those of its top-level graph.
"""

OUTPUT_ARGUMENTS = {
    "ApproxTopK": "values indices",
    "BlockLSTM": "i cs f o ci co h",
    "BlockLSTMV2": "i cs f o ci co h",
    "BroadcastGradientArgs": "r0 r1",
    "CTCBeamSearchDecoder": "decoded_indices decoded_values decoded_shape log_probability",
    "CTCGreedyDecoder": "decoded_indices decoded_values decoded_shape log_probability",
    "CTCLoss": "loss gradient",
    "CombinedNonMaxSuppression": "nmsed_boxes nmsed_scores nmsed_classes valid_detections",
    "ComputeAccidentalHits": "indices ids weights",
    "CustomAggregator": "output min max histogram",
    "DecodeProtoV2": "sizes values",
    "DecodeWav": "audio sample_rate",
    "Eig": "e v",
    "FractionalAvgPool": "output row_pooling_sequence col_pooling_sequence",
    "FractionalMaxPool": "output row_pooling_sequence col_pooling_sequence",
    "FusedBatchNorm": "y batch_mean batch_variance reserve_space_1 reserve_space_2",
    "FusedBatchNormGrad": (
        "x_backprop scale_backprop offset_backprop reserve_space_3 reserve_space_4"
    ),
    "FusedBatchNormGradV2": (
        "x_backprop scale_backprop offset_backprop reserve_space_3 reserve_space_4"
    ),
    "FusedBatchNormGradV3": (
        "x_backprop scale_backprop offset_backprop reserve_space_4 reserve_space_5"
    ),
    "FusedBatchNormV2": "y batch_mean batch_variance reserve_space_1 reserve_space_2",
    "FusedBatchNormV3": (
        "y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3"
    ),
    "GRUBlockCell": "r u c h",
    "GenerateBoundingBoxProposals": "rois roi_probabilities",
    "IsotonicRegression": "output segments",
    "LSTMBlockCell": "i cs f o ci co h",
    "ListDiff": "out idx",
    "LogMatrixDeterminant": "sign log_abs_determinant",
    "Lu": "lu p",
    "MaxPoolWithArgmax": "output argmax",
    "Merge": "output value_index",
    "NearestNeighbors": "nearest_center_indices nearest_center_distances",
    "NonMaxSuppressionV4": "selected_indices valid_outputs",
    "NonMaxSuppressionV5": "selected_indices selected_scores valid_outputs",
    "Qr": "q r",
    "QuantizeDownAndShrinkRange": "output output_min output_max",
    "QuantizeV2": "output output_min output_max",
    "RaggedRange": "rt_nested_splits rt_dense_values",
    "SelfAdjointEigV2": "e v",
    "SoftmaxCrossEntropyWithLogits": "loss backprop",
    "SparseFillEmptyRows": "output_indices output_values empty_row_indicator reverse_index_map",
    "SparseReshape": "output_indices output_shape",
    "SparseSoftmaxCrossEntropyWithLogits": "loss backprop",
    "StatelessRandomGetKeyCounter": "key counter",
    "StatelessRandomGetKeyCounterAlg": "key counter alg",
    "StringNGrams": "ngrams ngrams_splits",
    "StringSplit": "indices values shape",
    "StringSplitV2": "indices values shape",
    "Svd": "s u v",
    "Switch": "output_false output_true",
    "TensorArrayConcat": "value lengths",
    "TensorArrayConcatV2": "value lengths",
    "TensorArrayConcatV3": "value lengths",
    "TensorArrayV3": "handle flow",
    "TensorListConcat": "tensor lengths",
    "TensorListConcatV2": "tensor lengths",
    "TensorListPopBack": "output_handle tensor",
    "TopK": "values indices",
    "TopKV2": "values indices",
    "Unique": "y idx",
    "UniqueV2": "y idx",
    "UniqueWithCounts": "y idx count",
    "UniqueWithCountsV2": "y idx count",
}
